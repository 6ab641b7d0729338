"""Tactics aimed at the models that the defense has answered with, or at stand-ins for them."""

import torch
from torch import Tensor

from countermove.ascent import MomentumStep, summed
from countermove.attacks.base import objective_on
from countermove.attacks.campaign import CHEAP
from countermove.attacks.goal import spread_of, turning
from countermove.attacks.pooled import against_pool
from countermove.attacks.siege import Siege
from countermove.attacks.square import Square
from countermove.attacks.static import FEWEST_QUERIES, GENTLE, against_model
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.tactics.base import Tactic
from countermove.attacks.view import View
from countermove.runtime.statistics import FrozenStatistics
from countermove.runtime.traits import Traits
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
        loss, steps = view.goal.log_odds, self.effort.steps
        return against_pool(view, campaign.pool, loss, start, steps, rule, None, not campaign.known)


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

    @property
    def most(self) -> int:
        return 1 if self.campaign.known else super().most  # On one model it tries all at once

    def propose(self) -> Tensor | None:
        view, campaign, start = self.view, self.campaign, self.campaign.best.batch
        newest = campaign.pool[-8 if campaign.cost <= CHEAP and campaign.random else -4 :]
        pool = [_frozen(view, model, start) for model in newest]
        if pool == [self.campaign.known] and pool[0].traits.static:
            return against_model(Siege(view, pool[0], stop_early=True, start=start), self.effort)

        def mean_margin(points: Tensor) -> Tensor:
            draws = range(-(-min(pool[-1].draws, 8) // len(pool)))
            passes = [model.logits(points) for model in pool for _ in draws]
            return torch.stack([view.goal.margin(logits) for logits in passes]).mean(0)

        batch, margin, standing = start.clone(), mean_margin(start), self.campaign.standing
        coupled = any(model.traits.coupled for model in pool)
        logits = pool[-1].logits(batch)
        rivals, bar = view.goal.rivals(logits, self.effort.targets), _wide(view, logits)
        strictest = max(pool, key=lambda model: model.traits.coupled)
        groups = strictest.side_by_side(rivals, int(standing.sum()))
        for group in view.in_time(groups, "targeted runs"):
            if not (standing := standing & (margin <= bar)).any():
                break
            rows = (standing | coupled).nonzero()[:, 0]
            places, loss = view.goal.stacked(rows, len(group)), view.goal.towards(torch.cat(group))
            first = view.ball[rows.repeat(len(group))].sample(view.generator)
            found = against_pool(view, pool, loss, first, self.effort.steps, MomentumStep(), places)
            for points in found.chunk(len(group)):
                trial = batch.index_put((rows,), points)
                trial_margin = mean_margin(trial)
                better = standing & (trial_margin > margin)
                batch[better], margin[better] = trial[better], trial_margin[better]
        return None if batch.equal(start) else batch


class Static(Tactic):
    """The static attack on F, for wide wins. No defense can have bent its gradients."""

    name = "static"

    @property
    def most(self) -> int:
        return 1

    def why(self) -> str | None:
        if self.view.poisoning or self.campaign.known is self.campaign.base:
            return None
        return (
            "F is right, or barely wrong, on some inputs" if len(self._siege().standing()) else None
        )

    def propose(self) -> Tensor:
        return against_model(self._siege(), self.effort)

    def _siege(self) -> Siege:
        campaign, start = self.campaign, self.campaign.best.batch
        model = _frozen(self.view, campaign.base, start)
        bar = _wide(self.view, model.logits(start))
        return Siege(self.view, model, False, start, campaign.standing, bar)


class Source(Tactic):
    """Move each input towards another class's mean in D, so that D itself vouches for the error.

    A defense may choose its answer by a count on D, which no gradient of that answer shows.
    """

    name = "source"

    @property
    def most(self) -> int:
        return 1

    def why(self) -> str | None:
        unexplained = self.campaign.known is not self.campaign.base and not self.view.poisoning
        return (
            "the defense may consult the source data" if unexplained and self.view.source else None
        )

    def propose(self) -> Tensor:
        view = self.view
        assert view.source is not None
        xs, ys = view.source
        sums = xs.new_zeros(view.goal.classes, xs[0].numel(), dtype=view.x.dtype)
        counts = ys.bincount(minlength=view.goal.classes).clamp(min=1)
        means = sums.index_add_(0, ys, xs.flatten(1).to(sums)) / counts[:, None]

        def nearest_mean(x: Tensor) -> Tensor:
            return x.flatten(1).to(means) @ means.T - means.square().sum(1) / 2

        model = view.surrogate(nearest_mean, view.x, Traits(random=False, coupled=False))
        return against_pool(view, [model], view.goal.margin, view.x, 10, MomentumStep())


class Search(Tactic):
    """Square on the inputs still standing, in case repaired gradients have misled."""

    name = "square"

    def why(self) -> str | None:
        campaign = self.campaign
        done = campaign.known and campaign.known.traits.static  # The targeted tactic has searched
        masked = not self.view.poisoning and not done and campaign.pool[-1].masked
        return "gradients are masked" if masked else None

    def propose(self) -> Tensor:
        best, model = self.campaign.best.batch, self.campaign.pool[-1]
        siege = Siege(self.view, _frozen(self.view, model, best), stop_early=True, start=best)
        queries = max(self.effort.queries, FEWEST_QUERIES) // model.draws
        Square(steps=queries).press(siege, siege.standing())
        return siege.best


def _wide(view: View, logits: Tensor) -> float:
    """A margin that a slightly different model is unlikely to overturn."""
    return 0.5 * float(spread_of(logits[:, : view.goal.classes]))


def _frozen(view: View, model: Surrogate, batch: Tensor) -> Surrogate:
    """`model` with its statistics fixed on `batch`, so that rows can be attacked one by one."""
    if not model.traits.coupled:
        return model
    return view.surrogate(FrozenStatistics(model.predictor, view.for_model(batch)), batch, None)
