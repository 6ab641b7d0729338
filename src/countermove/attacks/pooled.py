"""The pooled attack: stochastic gradient ascent over every model that the defense has returned."""

from itertools import pairwise
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import MomentumStep, Objective, Reading
from countermove.attacks.base import Attack, Work, objective_on
from countermove.attacks.goal import Loss, saturating, turning
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import GAIN, View
from countermove.threat import per_row

_DRAWS = 4  # Of a random model in one step. Momentum averages over more


def against_pool(
    view: View,
    pool: list[Surrogate],
    loss: Loss,
    start: Tensor,
    steps: int,
    rule: MomentumStep,
    rows: Tensor | None = None,
    for_transfer: bool = False,
) -> Tensor:
    """Each step takes the gradient of one model, drawn at random, so a larger pool is free."""
    shared = (
        turning(view.goal) if view.poisoning and not view.goal.wished.any() else saturating(loss)
    )
    objectives = [
        objective_on(view, model, shared if model.traits.coupled else loss, rows, draws=_DRAWS)
        for model in pool
    ]
    if for_transfer and start.ndim == 4:
        pairs = zip(objectives, pool, strict=True)
        objectives = [each if m.traits.coupled else _smoothed(each, m.spread) for each, m in pairs]

    def drawn(points: Tensor, active: Tensor) -> Reading:
        index = int(torch.randint(len(pool), (), generator=view.generator))
        return objectives[index](points, active)

    ball = view.ball if rows is None else view.ball[rows % len(view.x)]
    return view.ascend(drawn, ball, rule, start, steps, keep_best=False)


def _smoothed(objective: Objective, wide: float) -> Objective:
    """An image that fools this model by a `wide` margin gains nothing from its fine detail. The
    blurred gradient is what the next model will share (Dong et al., 2019)."""

    def read(points: Tensor, rows: Tensor) -> Reading:
        loss, gradient, _ = objective(points, rows)
        padded = F.pad(gradient, (1, 1, 1, 1))
        tall = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
        blurred = tall[..., :-2] + tall[..., 1:-1] + tall[..., 2:]
        return Reading(loss, torch.where(per_row(loss > wide, points), blurred, gradient))

    return read


class Pooled(Attack):
    """Each round goes on from the last one's batch, and the defense's answer joins the pool."""

    method: ClassVar[str] = "pooled"

    steps: PositiveInt = 40
    rounds: PositiveInt = 6

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work((self.rounds + 1) * self.steps, self.rounds),) * 2

    def __call__(self, view: View) -> Tensor:
        pool, batch, best = [view.base(self.surrogate)], view.x, view.x

        def onwards(start: Tensor) -> Tensor:
            loss, rule = view.goal.log_odds, MomentumStep()
            return against_pool(view, pool, loss, start, self.steps, rule, for_transfer=True)

        for _ in view.in_time(range(self.rounds), "rounds"):
            batch = onwards(batch)
            rehearsal = view.rehearse(batch)
            pool.append(view.adapted(rehearsal))
            if rehearsal.accuracy == min(view.curve):
                best = batch
        view.note_if_gaining()
        # While every round has gained, the last model is worth attacking, though unrehearsed.
        steady = all(after < before - GAIN for before, after in pairwise(view.curve))
        return onwards(batch) if steady and view.curve[-1] and not view.out_of_time() else best
