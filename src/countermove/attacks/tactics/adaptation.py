"""Tactics aimed at the adaptation itself: its statistics, its updates and its state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from countermove.ascent import MomentumStep
from countermove.attacks.base import objective_on
from countermove.attacks.bilevel import depth_that_fits, fine_steps, through_updates
from countermove.attacks.campaign import CHEAP
from countermove.attacks.drift import misleading_gradient
from countermove.attacks.goal import saturating, turning
from countermove.attacks.pooled import against_pool
from countermove.attacks.static import GENTLE
from countermove.attacks.tactics.answers import Untouched
from countermove.attacks.tactics.base import Tactic
from countermove.attacks.view import View
from countermove.runtime.predictor import logits_of
from countermove.runtime.statistics import LiveStatistics


class Readapt(Tactic):
    """Run the whole defense at every step, and take whatever gradient comes through."""

    name = "readapt"

    def why(self) -> str | None:
        campaign, view = self.campaign, self.view
        if view.defense.offers_updates:
            return None
        if campaign.known or campaign.cost > CHEAP or (view.poisoning and not campaign.coupled):
            return None
        return "the defense is cheap, and no one model foretells it"

    def propose(self) -> Tensor | None:
        campaign, view = self.campaign, self.view
        start, steps = campaign.best.batch, self.steps_costing(campaign.cost)
        if (whole := campaign.whole) is None:
            return None
        view.log.defense_runs += steps
        if view.poisoning or campaign.random:
            return against_pool(view, [whole], view.goal.log_odds, start, steps, GENTLE)
        # Every step shows the defense's true answer, so each input can keep its best.
        objective = objective_on(view, whole, turning(view.goal))
        return view.ascend(objective, view.ball, GENTLE, start, steps)


class Updates(Tactic):
    """The bilevel problem by gradient, with the later batches of a poisoned stream in its loss."""

    name = "bilevel"

    @property
    def most(self) -> int:
        return max(self.effort.rounds // 5, 1)

    def why(self) -> str | None:
        campaign, view = self.campaign, self.view
        if not view.defense.offers_updates:
            return None
        if campaign.carries:
            return "the defense offers its updates, and they reach later batches"
        useless = campaign.known or (view.poisoning and not campaign.coupled)
        return None if useless else "the defense offers its updates"

    def propose(self) -> Tensor | None:
        campaign, view = self.campaign, self.view
        start = campaign.best.batch
        if campaign.best.tactic == Untouched.name:
            start = view.ball.sample(view.generator)
        unrolled = view.defense.unrolled(view.for_model(start))
        if not (depth := depth_that_fits(view, unrolled)):
            return None
        steps = self.steps_costing(min(campaign.cost, CHEAP))
        try:
            return through_updates(
                view, unrolled, start, steps, depth, fine_steps(view), campaign.weights
            )
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            view.log.flags.add("no-second-derivative")
            return None


class Restart(Tactic):
    """Poison from the top of the range, under a loss that gives up on no row."""

    name = "restart"

    @property
    def most(self) -> int:
        return min(self.effort.rounds // 5, 1)

    def why(self) -> str | None:
        matters = self.view.poisoning and self.campaign.coupled
        return "poison has many local optima" if matters else None

    def propose(self) -> Tensor:
        view, model = self.view, self.campaign.pool[-1]
        objective = objective_on(view, model, saturating(view.goal.log_odds))
        start, steps = _brightest(view), self.effort.steps
        return view.ascend(objective, view.ball, MomentumStep(), start, steps)


def _brightest(view: View) -> Tensor:
    return view.ball.project(torch.full_like(view.x, float(view.x.max())))


class Spill(Tactic):
    """Poison for statistics that are kept: F is assumed to normalise both batches as one."""

    name = "spill"

    @property
    def most(self) -> int:
        return 1 if self.effort.rounds < 10 else 3

    @property
    def patience(self) -> int:
        return self.most  # Each try has a start of its own

    def why(self) -> str | None:
        campaign, view = self.campaign, self.view
        if not campaign.carries or view.defense.offers_updates:
            return None
        if view.poisoning and campaign.coupled:
            return None  # The pooled rounds have aimed at the statistics already
        both = view.surrogate(LiveStatistics(view.model), view.x, None)
        return "the poison reaches later batches" if both.traits.coupled else None

    def propose(self) -> Tensor:
        view, live = self.view, LiveStatistics(self.view.model)

        def as_one(batches: Sequence[Tensor], depth: int) -> list[Tensor]:
            return list(logits_of(live, torch.cat(list(batches))).split(list(map(len, batches))))

        # From the clean inputs alone, the later batch may be too sure to give a gradient.
        start = [view.ball.sample(view.generator), _brightest(view), view.x][self.tries - 1]
        return through_updates(view, as_one, start, self.effort.steps, 1, MomentumStep(), (0, 1))


class Drift(Tactic):
    """Poison that works through the weights."""

    name = "drift"

    @property
    def most(self) -> int:
        return 1

    def why(self) -> str | None:
        campaign = self.campaign
        if self.view.defense.offers_updates:
            return None
        if campaign.carries:
            return "the poison reaches later batches"
        if self.view.poisoning and campaign.coupled and not campaign.known:
            return "the poison may reach the others through the weights"
        return None

    def propose(self) -> Tensor | None:
        return misleading_gradient(self.view, self.effort.steps)
