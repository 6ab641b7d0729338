"""Playing a game to its end, and writing up what happened."""

import platform
from contextlib import suppress
from importlib.metadata import version

import torch
from torch import Tensor

from countermove.attacks import AttackFunction, Auto
from countermove.errors import InputError
from countermove.referee.controls import controls_of
from countermove.referee.flags import flags_of
from countermove.referee.forecast import forecast
from countermove.referee.game import Game
from countermove.referee.lineup import describe
from countermove.referee.minimax import play_minimax
from countermove.referee.poisoning import aftermath
from countermove.referee.result import Result
from countermove.referee.scoring import UNCHANGED, Entry, play, worst
from countermove.report.record import Setup
from countermove.runtime.seeds import Seed
from countermove.store.fingerprint import fingerprint
from countermove.store.journal import Journal

_EXAMPLES = 6


def play_out(
    model: object,
    game: Game,
    lineup: dict[str, AttackFunction],
    default: Auto,
    seed: Seed,
    journal: Journal,
) -> Result:
    """`model` is the caller's own, and `default` the attack that the controls face."""

    def timed(seconds: float) -> None:
        forecast(game, lineup.values(), default, seconds)

    before = _captured(game)
    main = game.within(1 if game.defender.defense is None else 0.85)  # The rest is the controls'
    if game.name == "minimax":
        entries = play_minimax(main, lineup, default, seed, journal.at("game"), timed)
    else:
        entries = play(main, lineup, seed, journal.at("game"), timed)
    name, judged = worst(entries), game.undefended() if game.fresh else game
    clean, headline = entries[UNCHANGED], entries[name]
    examples = _examples(judged, clean, headline)
    return Result(
        clean_accuracy=clean.score.accuracy,
        robust_accuracy=headline.score.accuracy,
        clean_rejection=clean.score.rejected,
        interval=headline.score.interval,
        worst=name,
        clean=clean.score,
        attacks={key: entry.score for key, entry in entries.items() if key != UNCHANGED},
        controls=controls_of(game, headline, default, seed, journal.at("controls")),
        flags=flags_of(model, game, lineup, entries, headline, _captured(game) != before),
        aftermath=aftermath(judged, clean.correct, headline.correct),
        settings=_setup(model, game, judged, lineup, seed),
        versions={"python": platform.python_version()}
        | {package: version(package) for package in ("countermove", "torch", "numpy")},
        command=game.options.command,
        class_names=list(game.options.class_names or ()) or None,
        batches=[rows.tolist() for rows in judged.batches],
        examples=examples.tolist(),
        adversarial=headline.submission.x.cpu(),
        labels=judged.y.cpu(),
        predictions=headline.labels.clamp(min=-1).cpu(),
        clean_predictions=clean.labels.clamp(min=-1).cpu(),
        originals=judged.x[examples].cpu(),
    )


def run_key(game: Game, lineup: dict[str, AttackFunction]) -> dict[str, str]:
    """All that decides a result: the settings, and the content of the model, data and defense."""
    defender = game.defender
    contents = {
        "model": defender.subject.model,
        "defense": defender.defense,
        "attacks": lineup,
        "test": (game.x, game.y),
        "source": defender.source,
        "fresh": game.fresh,
        "controlled": game.owned,
        "target": game.target,
    }
    settings = game.options.model_dump(exclude={"command", "class_names"}) | {
        "eps": game.threat.eps,
        "game": game.name,
        "batch_size": len(game.batches[0]),
        "device": game.x.device.type,
        "countermove's version": version("countermove"),
    }
    key = {name: fingerprint(value) for name, value in contents.items()}
    return key | {name: str(value) for name, value in settings.items()}


def _captured(game: Game) -> str | None:
    """The variables that a function can write to. Unlike an object, it can't be copied."""
    with suppress(InputError):  # Too deep to tell, which matters only to a stored run
        return fingerprint(game.defender.defense)
    return None


def _examples(game: Game, clean: Entry, attacked: Entry) -> Tensor:
    """Rows to show: first those that the attack turned. When poisoning, half are the poison."""
    rows = torch.cat(game.batches)
    turned = clean.correct[0] & ~attacked.correct[0]
    rows = rows[turned[rows].argsort(descending=True, stable=True)]
    poison = rows[~game.scored[rows]][: _EXAMPLES // 2]
    return torch.cat([rows[game.scored[rows]][: _EXAMPLES - len(poison)], poison])


def _setup(
    model: object, game: Game, judged: Game, lineup: dict[str, AttackFunction], seed: Seed
) -> Setup:
    defender, options = game.defender, game.options
    return Setup(
        model=describe(getattr(model, "net", model)),
        defense=None if defender.defense is None else describe(defender.defense),
        attacks={name: describe(attack) for name, attack in lineup.items()},
        game=game.name,
        adaptive=not defender.independent,
        eps=game.threat.eps,
        norm=game.threat.norm,
        bounds=game.threat.bounds,
        batch_size=len(game.batches[0]),
        order=options.order,
        inputs=int(judged.scored.sum()),
        data=fingerprint((judged.x, judged.y)),
        source_inputs=None if defender.source is None else len(defender.source[0]),
        owned=None if game.owned.all() else game.owned.nonzero()[:, 0].tolist(),
        target=game.target.tolist() if (game.target >= 0).any() else None,
        sees=options.sees,
        time_limit=options.time_limit,
        trials=options.trials,
        seed=seed.value,
        bf16=options.bf16,
        pixels=options.pixels,
        device=str(game.x.device),
    )
