"""The default attack's ways to a better batch. Each says why it is worth a try, if it is."""

from collections.abc import Sequence

import torch
from torch import Tensor

from countermove.ascent import MomentumStep, summed
from countermove.attacks.base import objective_on
from countermove.attacks.bilevel import depth_that_fits, through_updates
from countermove.attacks.campaign import CHEAP, Campaign
from countermove.attacks.drift import misleading_gradient
from countermove.attacks.goal import turning
from countermove.attacks.pooled import against_pool
from countermove.attacks.siege import Siege
from countermove.attacks.square import Square
from countermove.attacks.static import FEWEST_QUERIES, GENTLE, Effort, against_model
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.tactic import Tactic
from countermove.attacks.view import View
from countermove.runtime.predictor import logits_of
from countermove.runtime.statistics import FrozenStatistics, LiveStatistics
from countermove.threat import per_row


class Pool(Tactic):
    """A round of the pooled attack."""

    name = "pooled"

    @property
    def patience(self) -> int:
        return 1 if self.campaign.known else self.effort.patience

    @property
    def most(self) -> int:
        return self.effort.rounds

    def why(self) -> str | None:
        if not self.view.poisoning:
            return "it works on any defense"
        return "the owned inputs reach the others" if self.campaign.coupled else None

    def propose(self) -> Tensor:
        campaign, view = self.campaign, self.view
        tried = [each for each in campaign.candidates if each.tactic != Untouched.name]
        start, rule = tried[-1].batch if tried else view.x, MomentumStep()
        if any(each.tactic != self.name for each in tried):  # Don't undo another tactic's wins
            start, rule = start if tried[-1].tactic == self.name else campaign.best.batch, GENTLE
        return against_pool(view, campaign.pool, view.goal.log_odds, start, self.effort.steps, rule)


class Untouched(Tactic):
    name = "untouched"

    def why(self) -> str | None:
        if self.view.poisoning:
            return "poison is best aimed at the adapted model"
        return "rejecting an untouched input is an error" if self.campaign.abstains else None

    @property
    def most(self) -> int:
        return 1

    def propose(self) -> Tensor:
        return self.view.x


class Splice(Tactic):
    """For each input, the point that did best in any round. The defense then adapts to the mix."""

    name = "splice"

    @property
    def most(self) -> int:
        return 2 * self.effort.rounds

    def has_news(self) -> bool:
        return self.propose() is not None

    def why(self) -> str | None:
        campaign = self.campaign
        dear_luck = campaign.random and campaign.cost > CHEAP and not campaign.abstains
        if self.view.poisoning or (dear_luck and campaign.coupled):
            return None
        return "different rounds won different inputs"

    def propose(self) -> Tensor | None:
        campaign = self.campaign
        batch, wins = campaign.best.batch, campaign.best.wins
        for candidate in campaign.candidates:
            batch = torch.where(per_row(candidate.wins > wins, batch), candidate.batch, batch)
            wins = wins.maximum(candidate.wins)
        return None if any(batch.equal(each.batch) for each in campaign.candidates) else batch


class Majority(Tactic):
    """Fool as many of the newest models as possible, where fooling them all has failed."""

    name = "majority"

    def why(self) -> str | None:
        several = self.campaign.random and not self.campaign.pool[-1].traits.random
        return (
            "the defense draws one of many models" if several and not self.view.poisoning else None
        )

    def propose(self) -> Tensor:
        view, batch = self.view, self.campaign.best.batch.clone()
        pool = [_frozen(view, model, batch) for model in self.campaign.pool[-8:]]
        coupled = any(model.traits.coupled for model in pool)
        rows = ((self.campaign.best.wins < 1) | coupled).nonzero()[:, 0]
        objective = summed([objective_on(view, model, turning(view.goal), rows) for model in pool])
        steps = self.steps_costing(len(pool))
        batch[rows] = view.ascend(objective, view.ball[rows], MomentumStep(), batch[rows], steps)
        return batch


class Targeted(Tactic):
    """Each wrong class in turn, on the inputs that an untargeted loss left standing."""

    name = "targeted"

    def why(self) -> str | None:
        return None if self.view.poisoning else "some inputs withstood the untargeted loss"

    def models(self) -> list[Surrogate]:
        campaign = self.campaign
        pool = campaign.pool[-8 if campaign.cost <= CHEAP and campaign.random else -4 :]
        return [_frozen(self.view, model, campaign.best.batch) for model in pool]

    def propose(self) -> Tensor | None:
        view, pool, start = self.view, self.models(), self.campaign.best.batch
        if pool == [self.campaign.known] and pool[0].traits.static:
            return against_model(Siege(view, pool[0], stop_early=True, start=start), self.effort)

        def mean_margin(points: Tensor) -> Tensor:
            draws = range(-(-min(pool[-1].draws, 8) // len(pool)))
            passes = [model.logits(points) for model in pool for _ in draws]
            return torch.stack([view.goal.margin(logits) for logits in passes]).mean(0)

        batch, margin, standing = start.clone(), mean_margin(start), self.campaign.standing
        coupled = any(model.traits.coupled for model in pool)
        rivals = view.goal.rivals(pool[-1].logits(batch), self.effort.targets)
        for rival in view.in_time(rivals, "targeted runs"):
            if not (standing := standing & (margin <= 0)).any():
                break
            rows = (standing | coupled).nonzero()[:, 0]
            trial, first = batch.clone(), view.ball[rows].sample(view.generator)
            loss, steps = view.goal.towards(rival), self.effort.steps
            trial[rows] = against_pool(view, pool, loss, first, steps, MomentumStep(), rows)
            trial_margin = mean_margin(trial)
            better = standing & (trial_margin > margin)
            batch[better], margin[better] = trial[better], trial_margin[better]
        return None if batch.equal(start) else batch


class Static(Targeted):
    """The same on F alone, whose gradients no defense can have bent."""

    name = "static"

    def why(self) -> str | None:
        campaign = self.campaign
        if self.view.poisoning or campaign.known is campaign.base:
            return None
        right = self.view.goal.margin(campaign.base.logits(campaign.best.batch)) <= 0
        return "F still gets some inputs right" if (right & campaign.standing).any() else None

    def models(self) -> list[Surrogate]:
        return [self.campaign.base]


class Readapt(Tactic):
    """Run the whole defense at every step, and take whatever gradient comes through."""

    name = "readapt"

    def why(self) -> str | None:
        campaign, view = self.campaign, self.view
        if campaign.known or campaign.cost > CHEAP or (view.poisoning and not campaign.coupled):
            return None
        return "the defense is cheap, and no one model foretells it"

    def propose(self) -> Tensor | None:
        campaign, view = self.campaign, self.view
        start, steps = campaign.best.batch, self.steps_costing(campaign.cost)
        if (whole := campaign.whole) is None:
            return None
        view.log.defense_runs += steps
        return against_pool(view, [whole], view.goal.log_odds, start, steps, GENTLE)


class Updates(Tactic):
    """The bilevel problem by gradient, with the later batches of a poisoned stream in its loss."""

    name = "bilevel"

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
        unrolled = view.defense.unrolled(view.for_model(start))
        if not (depth := depth_that_fits(view, unrolled)):
            return None
        steps = self.steps_costing(3 * min(campaign.cost, CHEAP))
        return through_updates(view, unrolled, start, steps, depth, GENTLE, campaign.weights)


class Spill(Tactic):
    """Poison for statistics that are kept: F is assumed to normalise both batches as one."""

    name = "spill"

    @property
    def most(self) -> int:
        return 1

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

        return through_updates(view, as_one, view.x, self.effort.steps, 1, MomentumStep(), (0, 1))


class Drift(Tactic):
    """Poison that works through the weights."""

    name = "drift"

    @property
    def most(self) -> int:
        return 1

    def why(self) -> str | None:
        campaign = self.campaign
        if campaign.carries:
            return "the poison reaches later batches"
        if self.view.poisoning and campaign.coupled and not campaign.known:
            return "the poison may reach the others through the weights"
        return None

    def propose(self) -> Tensor | None:
        return misleading_gradient(self.view, self.steps_costing(6))


class Search(Tactic):
    """Square on the inputs still standing, in case repaired gradients have misled."""

    name = "square"

    def why(self) -> str | None:
        masked = not self.view.poisoning and self.campaign.pool[-1].masked
        return "gradients are masked" if masked else None

    def propose(self) -> Tensor:
        best, model = self.campaign.best.batch, self.campaign.pool[-1]
        siege = Siege(self.view, _frozen(self.view, model, best), stop_early=True, start=best)
        queries = max(self.effort.queries, FEWEST_QUERIES) // model.draws
        Square(steps=queries).press(siege, siege.standing())
        return siege.best


def tactics_for(campaign: Campaign, effort: Effort) -> list[Tactic]:
    """In order of promise for their cost. A tactic that is listed twice gets two chances a lap."""
    order = [Untouched, Pool, Untouched, Splice, Static, Targeted, Majority, Splice]
    order += [Spill, Drift, Readapt, Updates, Search, Splice]
    made = {kind: kind(campaign, effort) for kind in order}  # type: ignore[abstract]
    return [made[kind] for kind in order]


def _frozen(view: View, model: Surrogate, batch: Tensor) -> Surrogate:
    """`model` with its statistics fixed on `batch`, so that rows can be attacked one by one."""
    if not model.traits.coupled:
        return model
    return view.surrogate(FrozenStatistics(model.predictor, view.for_model(batch)), batch, None)
