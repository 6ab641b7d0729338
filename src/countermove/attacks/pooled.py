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
    """Each step takes the gradient of one model, drawn at random, so a larger pool is free.
    `for_transfer` goes with the whole batch, not with `rows`."""
    shared = (
        turning(view.goal) if view.poisoning and not view.goal.wished.any() else saturating(loss)
    )
    wide_wins = torch.zeros(len(start), dtype=torch.bool, device=start.device)

    def on(model: Surrogate) -> Objective:
        if model.traits.coupled:
            return objective_on(view, model, shared, rows, draws=_DRAWS)
        if for_transfer and start.ndim == 4:
            return _transferring(view, model, loss, wide_wins)
        return objective_on(view, model, loss, rows, draws=_DRAWS)

    objectives = list(map(on, pool))

    def drawn(points: Tensor, active: Tensor) -> Reading:
        index = int(torch.randint(len(pool), (), generator=view.generator))
        return objectives[index](points, active)

    ball = view.ball if rows is None else view.ball[rows % len(view.x)]
    return view.ascend(drawn, ball, rule, start, steps, keep_best=False)


def _transferring(view: View, model: Surrogate, loss: Loss, wide_wins: Tensor) -> Objective:
    """An image that fools this model widely gains nothing from its fine detail. The next model will
    share the blurred gradient (Dong et al., 2019), and what survives a shift (Xie et al., 2019).

    `wide_wins` passes from each step to the next, whichever model that draws.
    """
    objective, wide = objective_on(view, model, loss, draws=_DRAWS, snap=False), model.spread
    reach = min(view.x.shape[2:]) // 16 if view.x.shape[1] > 1 else 0  # Grey digits gain nothing

    def shifted(images: Tensor, by: list[int]) -> Tensor:
        return torch.where(per_row(wide_wins, images), images.roll(by, (2, 3)), images)

    def read(points: Tensor, rows: Tensor) -> Reading:
        points = view.stored(points, rows)
        if reach:
            by = torch.randint(-reach, reach + 1, (2,), generator=view.generator)
            value, gradient, _ = objective(shifted(points, by.tolist()), rows)
            gradient = shifted(gradient, (-by).tolist())
        else:
            value, gradient, _ = objective(points, rows)
        wide_wins.copy_(value > wide)
        padded = F.pad(gradient, (1, 1, 1, 1))
        tall = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
        blurred = tall[..., :-2] + tall[..., 1:-1] + tall[..., 2:]
        return Reading(value, torch.where(per_row(wide_wins, points), blurred, gradient))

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
