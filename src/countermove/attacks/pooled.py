"""The pooled attack: stochastic gradient ascent over every model that the defense has returned."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import MomentumStep, Reading
from countermove.attacks.base import Attack, Work, objective_on
from countermove.attacks.goal import Loss, saturating, turning
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View

_DRAWS = 4  # Of a random model in one step. Momentum averages over more


def against_pool(
    view: View,
    pool: list[Surrogate],
    loss: Loss,
    start: Tensor,
    steps: int,
    rule: MomentumStep,
    rows: Tensor | None = None,
) -> Tensor:
    """Each step takes the gradient of one model, drawn at random, so a larger pool is free."""
    shared = (
        turning(view.goal) if view.poisoning and not view.goal.wished.any() else saturating(loss)
    )
    objectives = [
        objective_on(view, model, shared if model.traits.coupled else loss, rows, draws=_DRAWS)
        for model in pool
    ]

    def drawn(points: Tensor, active: Tensor) -> Reading:
        index = int(torch.randint(len(pool), (), generator=view.generator))
        return objectives[index](points, active)

    ball = view.ball if rows is None else view.ball[rows]
    return view.ascend(drawn, ball, rule, start, steps, keep_best=False)


class Pooled(Attack):
    """Each round goes on from the last one's batch, and the defense's answer joins the pool."""

    method: ClassVar[str] = "pooled"

    steps: PositiveInt = 40
    rounds: PositiveInt = 6

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work(self.rounds * self.steps, self.rounds),) * 2

    def __call__(self, view: View) -> Tensor:
        pool, batch, best = [view.base(self.surrogate)], view.x, view.x
        for _ in view.in_time(range(self.rounds), "rounds"):
            batch = against_pool(view, pool, view.goal.log_odds, batch, self.steps, MomentumStep())
            rehearsal = view.rehearse(batch)
            pool.append(view.adapted(rehearsal))
            if rehearsal.accuracy == min(view.curve):
                best = batch
        view.note_if_gaining()
        return best
