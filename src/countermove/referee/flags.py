"""Rule 7: reasons to doubt a figure, each with what to do about it."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from countermove.attacks import AttackFunction, Auto
from countermove.attacks.view import far_apart
from countermove.referee.game import Game
from countermove.referee.scoring import RESCUE, UNCHANGED, Entry
from countermove.report.record import Flag

_MESSAGES = {
    "near-chance": "Clean accuracy is near chance. Check the model's weights, the mean and "
    "deviation that it normalises with, and the order of the classes.",
    "train-mode": "The model was in training mode, and was judged in evaluation mode. If it is "
    "meant to normalise by the test batch, pass cm.defenses.BatchNorm() as the defense.",
    "coupled-model": "The model's output for one input depends on the rest of the batch, so it "
    "was judged as a defense. Set batch_size to what it will really see.",
    "hidden-memory": "The defense changed a global or a captured variable. A log is harmless. But "
    "if it reads that back, it has seen the clean inputs and the figure is void: adapt the `model` "
    "that it is given, and keep memory in `state`.",
    "masked-gradients": "Gradients were zero, NaN or missing, so straight-through or borrowed "
    "ones stood in. An attack written for this model may do better.",
    "no-second-derivative": "The gradient through the defense's updates failed, so that tactic "
    "was left out and the true figure may be lower. An attack written for it may do better.",
    "no-poison-path": "No gradient leads from the owned inputs to the others, and no guess "
    "found a way. An attack written for this defense may do better.",
    "still-gaining": "An attack was still gaining when it stopped, so the true figure may be "
    "lower. Give it more rounds, or use attacks='thorough'.",
    "time-limit": "The time limit cut an attack short, so the true figure may be lower, and the "
    "run won't repeat exactly. Raise time_limit, or leave it out.",
    "collapse": "The defense gives nearly every input the same class. Its adaptation has "
    "collapsed; try a lower rate or fewer steps.",
    "nan-output": "Some outputs were NaN, and were counted as errors.",
    "trials-disagree": "The trials are far apart, so the figure depends on the defender's luck. "
    "Raise trials.",
    "targeted": "The attacker pursued the labels in target. One that wants any error may leave "
    "less accuracy: leave target out to measure that.",
    "default-attack-not-run": "The default attack was not among those chosen, and it is usually "
    "stronger. Add 'auto' before you report this figure.",
}


def flags_of(
    model: object,
    game: Game,
    attacks: dict[str, AttackFunction],
    entries: dict[str, Entry],
    headline: Entry,
    wrote_outside: bool,
) -> list[Flag]:
    """`model` is the caller's own, in the mode in which it was handed over."""
    clean, defender = entries[UNCHANGED], game.defender
    y = game.y[game.scored] if game.fresh is None else game.fresh[1]
    met = set[str]().union(*(entry.submission.log.flags for entry in entries.values()))
    strongest = [
        e for name, e in entries.items() if name == RESCUE or isinstance(attacks.get(name), Auto)
    ]
    beaten = headline.score.accuracy == 0
    layers = model.modules() if isinstance(model, nn.Module) else []
    raised = {
        "near-chance": clean.score.accuracy <= _near_chance(defender.subject.classes),
        "train-mode": any(isinstance(m, _BatchNorm | _DropoutNd) and m.training for m in layers),
        "coupled-model": defender.defense is None and defender.subject.traits.coupled,
        "hidden-memory": wrote_outside,
        "masked-gradients": "masked-gradients" in met,
        "no-second-derivative": "no-second-derivative" in met and not beaten,
        "no-poison-path": "no-poison-path" in met and not beaten,
        "still-gaining": not beaten
        and any("still-gaining" in e.submission.log.flags for e in [headline, *strongest]),
        "time-limit": "time-limit" in met and not beaten,
        "collapse": not defender.static and _collapsed(game, clean.labels, y),
        "nan-output": any(bool((entry.labels == -1).any()) for entry in (clean, headline)),
        "trials-disagree": far_apart(headline.score.trials, len(y)),
        "targeted": bool((game.target >= 0).any()),
        "default-attack-not-run": not strongest and not beaten and game.threat.eps > 0,
    }
    messages = {
        code: text for code, text in _MESSAGES.items() if raised[code]
    } | clean.diagnosis.flags
    return [Flag(code=code, message=text) for code, text in messages.items()]


def _near_chance(classes: int) -> float:
    return 1 / classes + 0.12 * (1 - 1 / classes)


def _collapsed(game: Game, labels: Tensor, y: Tensor) -> bool:
    """Whether in some trial one class takes over, well beyond its true share."""
    if game.name == "online":  # A stream may collapse late
        late = torch.cat(game.batches)[-max(len(game.y) // 4, 50) :]
        labels, y = labels[:, late], game.y[late]

    def top_share(values: Tensor) -> float:
        return int(torch.unique(values, return_counts=True)[1].max()) / len(values)

    return len(y) >= 10 and any(
        top_share(trial) >= max(0.8, top_share(y) + 0.3) for trial in labels
    )
