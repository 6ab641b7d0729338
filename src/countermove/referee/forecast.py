"""Saying early what an evaluation will cost."""

import time
from collections.abc import Iterable

import torch

from countermove.attacks import Attack, AttackFunction
from countermove.attacks.base import Work
from countermove.attacks.surrogate import Surrogate
from countermove.progress import is_shown, say
from countermove.referee.game import Game
from countermove.runtime.seeds import Seed, seeded

_WORTH_SAYING = 5.0  # Seconds


def forecast(
    game: Game, attacks: Iterable[AttackFunction], default: Attack, defense_seconds: float
) -> None:
    """`defense_seconds` is the time of one run of the defense over all the inputs."""
    if not is_shown() or not game.threat.eps:
        return
    defender, attacks, trials = game.defender, list(attacks), game.options.trials
    known = [attack for attack in attacks if isinstance(attack, Attack)]
    classes, step_seconds = defender.subject.classes, _step_seconds(game)
    plans = [attack.work(defender.static, classes) for attack in known]
    if defender.defense is not None:  # The static control, and minimax's second attacker
        plans += [default.work(True, classes)] * (1 + (game.name == "minimax") * 2 * trials)
    scoring = 0 if defender.static else trials * (len(attacks) + 1 + (defender.source is not None))

    def seconds(works: Iterable[Work]) -> float:
        spent = sum(work.runs * defense_seconds + work.steps * step_seconds for work in works)
        return spent + scoring * defense_seconds

    least, most = seconds(plan[0] for plan in plans), seconds(plan[1] for plan in plans)
    if (limit := game.options.time_limit) is not None:
        least, most = min(least, limit), min(most, limit + seconds([]))
    if most > _WORTH_SAYING:
        own = ", plus your own attacks" * (len(known) < len(attacks))
        say(
            f"Expect {duration(least)} to {duration(most)} on {game.x.device}{own}. One pass over "
            f"the {len(game.x)} inputs takes {duration(defense_seconds)} to predict and "
            f"{duration(step_seconds)} for a gradient."
        )


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _step_seconds(game: Game) -> float:
    """One gradient step on F for all the inputs, scaled up from a chunk of them."""
    subject = game.defender.subject
    rows = game.batches[0][: subject.chunk]
    x, model = game.x[rows].to(subject.dtype), subject.copy()
    goal = game.goal(rows)
    numbers = torch.arange(len(x), device=x.device)
    with seeded(Seed(0)):
        x = game.threat.around(x).sample(Seed(0).generator())
        surrogate = Surrogate(model, x, subject.traits, game.options.bf16, model, lambda *_: None)
        times = []
        for _ in range(3):  # The first ones pay for probes and kernels
            began = time.perf_counter()
            surrogate.gradient(x, numbers, goal.log_odds)[1].sum().item()
            times.append(time.perf_counter() - began)
    return min(times) * len(game.x) / len(x)
