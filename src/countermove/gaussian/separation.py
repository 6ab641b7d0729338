"""Playing Theorem 1's game: two defenders, each against every attacker."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.linalg import vecdot

from countermove.gaussian.draws import Draw, Draws, explicit_draws
from countermove.gaussian.reduced import reduced_draws
from countermove.gaussian.theorem import Theorem1
from countermove.gaussian.transductive import adapt
from countermove.runtime.seeds import Seed
from countermove.settings import Settings


@dataclass(frozen=True)
class Outcome:
    accuracy: float  # On the attacked point: the maximin game, and the theorem's part 2
    fresh_accuracy: float  # Of the final classifier, attacked on a new point: part 1


class Play(Settings):
    trials: PositiveInt
    seed: NonNegativeInt


def play(
    setting: Theorem1, trials: int = 10_000, seed: int = 0, explicit: bool = False
) -> dict[tuple[str, str], Outcome]:
    """The outcome for each (defender, attacker), over `trials` draws of D and V.

    `explicit` deals every point as a vector of d numbers. Otherwise the cost is the same at any d.
    """
    Play(trials=trials, seed=seed)
    totals: dict[tuple[str, str], Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
    for draws in (explicit_draws if explicit else reduced_draws)(setting, trials, Seed(seed)):
        for players, draw, theta, x in _games(setting, draws):
            correct = draw.y * vecdot(theta, x) > 0
            margin = vecdot(theta, draw.mu) - setting.eps * draw.l1(theta)
            fresh = torch.special.ndtr(margin / (setting.sigma * theta.norm(dim=-1)))
            totals[players] += torch.stack([correct.sum(), fresh.sum()])
    return {players: Outcome(*(total / trials).tolist()) for players, total in totals.items()}


def _games(
    setting: Theorem1, draws: Draws
) -> Iterator[tuple[tuple[str, str], Draw, Tensor, Tensor]]:
    """The players, what they were dealt, the defender's final θ, and the attacked point."""
    # The inductive F is the mean over all of D, so an attacker who sees it needs nothing more.
    for attacker, draw, x in _attacks(setting, draws["data"], draws["data"]):
        yield ("inductive", attacker), draw, draw.mean, x
    threshold = setting.defense.threshold(setting.d)
    for attacker, draw, x in _attacks(setting, draws["model"], draws["data"]):
        theta = adapt(draw.pretrained, x, draw.held_out, threshold)
        yield ("transductive", attacker), draw, theta, x


def _attacks(setting: Theorem1, model: Draw, data: Draw) -> Iterator[tuple[str, Draw, Tensor]]:
    yield "none", data, data.x
    for attacker, draw in ("model", model), ("data", data):
        yield attacker, draw, draw.x - setting.eps * draw.y[..., None] * draw.sign
    if setting.can_erase:  # Take away all that D knows of μ. What is left says nothing of y
        yield "erase", data, data.x - setting.shrinkage * data.y[..., None] * data.mean
