"""A defense may guard only what its model is unsure of, as CoTTA does with its views."""

from functools import cached_property

import torch
from torch import Tensor

from countermove.ascent import MomentumStep
from countermove.attacks.campaign import CHEAP
from countermove.attacks.goal import pick
from countermove.attacks.pooled import against_pool
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.tactics.base import Tactic
from countermove.attacks.view import GAIN
from countermove.errors import InputError
from countermove.runtime.statistics import LiveStatistics
from countermove.runtime.traits import agree
from countermove.threat import per_row

_ALIKE = 0.1  # Of the logits' size. A few small updates change them less
_STEPS = 20  # For each split, to settle the inputs given up and the statistics that they move


class Confident(Tactic):
    """Make F sure of every input: of a wrong class where it can be, and else of the right one.
    Bisection finds how few inputs must be given up for the defense to take F's word."""

    name = "confident"

    @property
    def most(self) -> int:
        return 1

    def why(self) -> str | None:
        campaign, view = self.campaign, self.view
        if view.poisoning or view.goal.wished.any() or campaign.cost > CHEAP or self._acts_as_f():
            return None
        saves = campaign.best.accuracy > view.goal.left(self._worst_for_f()[1]) + GAIN
        return "the defense saves inputs that F loses" if saves else None

    def propose(self) -> Tensor | None:
        view, goal, found = self.view, self.view.goal, None
        batch = self._worst_for_f()[0]
        (wrong,) = goal.rivals(self._f.logits(batch), 1)
        batch = self._sure_of(wrong, batch, self.effort.steps)
        places = goal.margin(self._f.logits(batch)).argsort().argsort()  # The least sure first
        fewest, most = 0, round(self.campaign.best.accuracy * len(batch))
        while fewest < most and not view.out_of_time():
            count = (fewest + most) // 2
            given_up = places < count
            start = torch.where(per_row(given_up, batch), view.x, batch)
            trial = self._sure_of(torch.where(given_up, view.y, wrong), start, _STEPS)
            if view.glance(trial).accuracy * len(batch) < count + 0.5:
                found, most = trial, count
            else:
                fewest = count + 1
        return found

    @cached_property
    def _f(self) -> Surrogate:
        """F as it is or reading batch statistics, whichever is nearer to the clean answer."""
        view, base = self.view, self.campaign.base
        try:
            live = view.surrogate(LiveStatistics(base.predictor), view.x, None)
        except InputError:  # The whole batch's gradient doesn't fit
            return base
        given = view.glance(view.x, fixed=0).logits[:, : view.goal.classes]
        return min((base, live), key=lambda f: float(given.dist(self._scores(f, view.x))))

    def _acts_as_f(self) -> bool:
        known, batch = self.campaign.known, self.campaign.best.batch
        if known is None or known is self.campaign.base:
            return known is not None
        return agree(self._scores(known, batch), self._scores(self._f, batch), _ALIKE)

    def _scores(self, model: Surrogate, batch: Tensor) -> Tensor:
        return model.logits(batch)[:, : self.view.goal.classes]

    def _worst_for_f(self) -> tuple[Tensor, Tensor]:
        """Each input's point of highest margin among the candidates, and that margin."""
        batches = torch.stack([each.batch for each in self.campaign.candidates])
        margins = torch.stack([self.view.goal.margin(self._f.logits(each)) for each in batches])
        margin, chosen = margins.max(0)
        return batches[chosen, torch.arange(len(chosen), device=chosen.device)], margin

    def _sure_of(self, classes: Tensor, start: Tensor, steps: int) -> Tensor:
        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            return pick(logits.log_softmax(1), classes[rows])

        return against_pool(self.view, [self._f], loss, start, steps, MomentumStep(first=1 / 5))
