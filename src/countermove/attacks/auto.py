"""The default attack. It has no paper to be faithful to, only to be as strong as we can make it."""

from typing import ClassVar

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from countermove.ascent import MomentumStep
from countermove.attacks.apgd import APGD, auto_step
from countermove.attacks.base import Attack, Work
from countermove.attacks.pooled import against_pool
from countermove.attacks.siege import Siege
from countermove.attacks.square import Square
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import Rehearsal, View, far_apart
from countermove.progress import track
from countermove.runtime.predictor import logits_of
from countermove.runtime.statistics import FrozenStatistics, LiveStatistics
from countermove.runtime.traits import agree

_POOL = 16  # The newest models that are kept
_FEWEST_QUERIES = 1000  # Where gradients are masked, whatever the effort asked for
_GENTLE = MomentumStep(first=1 / 10)


class Auto(Attack):
    """Against a static model: APGD, more runs on the inputs nearest to falling, then Square.

    Against a defense: pooled rounds until they stop gaining, then targeted runs on the inputs
    still standing, then rounds again.
    """

    method: ClassVar[str] = "auto"

    steps: PositiveInt = 100
    rounds: PositiveInt = 20  # At most
    patience: PositiveInt = 3  # Stop after this many rounds without a gain
    targets: PositiveInt = 9  # Wrong classes to try for each input
    queries: NonNegativeInt = 1000  # Of Square; five times as many if gradients are masked

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        least, most = APGD(steps=self.steps, targets=self.targets).work(static, classes)
        if static:
            return least, Work(most.steps + (4 * self.steps + self.queries) / 16)
        rounds = min(self.rounds, 2)
        return Work(rounds * self.steps, rounds), Work(
            self.rounds * self.steps + most.steps, self.rounds
        )

    def __call__(self, view: View) -> Tensor:
        if view.static and self.surrogate is None:
            return self.against_model(Siege(view, view.base(), stop_early=True))
        return self.against_defense(view)

    def against_model(self, siege: Siege) -> Tensor:
        goal = siege.view.goal
        APGD(steps=self.steps, targets=self.targets).press(siege)
        few = max(len(siege.standing()) // 16, 16)
        # In the model's own precision, so that the fast path can't cost a narrow win.
        siege.run(goal.margin, _GENTLE, self.steps, siege.standing(few), resume=True, exact=True)
        for _ in range(self.rounds):
            if not siege.run(goal.margin, auto_step, self.steps, siege.standing(few)):
                break
        else:
            siege.view.log.flags.add("still-gaining")
        queries = max(5 * self.queries, _FEWEST_QUERIES) if siege.model.masked else self.queries
        if queries and len(rows := siege.standing(len(siege.best))):
            square = Square(steps=queries)
            # Gradients can mislead without vanishing. Go on for as long as the search shows it.
            for tranche in rows.split(len(rows) if siege.model.masked else few):
                if not square.press(siege, tranche):
                    break
        return siege.best

    def against_defense(self, view: View) -> Tensor:
        pool, batch, rule = [view.base(self.surrogate)], view.x, MomentumStep()
        best, aimed = view.x, False
        for _ in track(range(self.rounds), "rounds"):
            batch = against_pool(view, pool, view.goal.log_odds, batch, self.steps, rule)
            rehearsal = view.rehearse(batch)
            if rehearsal.accuracy == min(view.curve):
                best = batch
            # A model that foretold the defense's answer is the defense, and needs no company.
            known = _foreteller(view, pool[-1], rehearsal)
            pool = [view.answering(known)] if known else [*pool[-_POOL:], view.adapted(rehearsal)]
            if not any(view.curve[-1:] if known else [1, *view.curve][-2:]):
                break  # Nothing is left, and not by luck
            patience = 1 if known else self.patience
            if view.gaining(patience) or far_apart(view.curve[-patience:], len(batch)):
                continue
            if aimed or view.poisoning:
                break
            batch, rule, aimed = self.aim(view, pool, best), _GENTLE, True
            if (
                known
                and known.traits.static
                and not view.rehearse(batch).accuracy > min(view.curve)
            ):
                return batch
        else:
            view.note_if_gaining()
        if pool[-1].masked and min(view.curve) > 0 and not view.poisoning:
            return self.search(view, pool[-1], best)
        return best

    def search(self, view: View, model: Surrogate, best: Tensor) -> Tensor:
        """Square on the inputs still standing, in case repaired gradients have misled."""
        siege = Siege(view, _frozen(view, model, best), stop_early=True, start=best)
        Square(steps=max(self.queries, _FEWEST_QUERIES) // model.draws).press(
            siege, siege.standing()
        )
        lowest = min(view.curve)
        return siege.best if view.rehearse(siege.best).accuracy < lowest else best

    def aim(self, view: View, pool: list[Surrogate], batch: Tensor) -> Tensor:
        """Try each wrong class in turn on the inputs that an untargeted loss left standing."""
        pool = [_frozen(view, model, batch) for model in pool[-4:]]
        if len(pool) == 1 and pool[0].traits.static:
            return self.against_model(Siege(view, pool[0], stop_early=True, start=batch))

        def mean_margin(points: Tensor) -> Tensor:
            passes = [model.logits(points) for model in pool for _ in range(model.draws)]
            return torch.stack([view.goal.margin(logits) for logits in passes]).mean(0)

        batch, margin = batch.clone(), mean_margin(batch)
        coupled = any(model.traits.coupled for model in pool)
        rivals = view.goal.rivals(pool[-1].logits(batch), self.targets)
        for rival in track(rivals, "targeted runs"):
            standing = margin <= 0
            if not standing.any():
                break
            rows = (standing | coupled).nonzero()[:, 0]
            trial, start = batch.clone(), view.ball[rows].sample(view.generator)
            loss = view.goal.towards(rival)
            trial[rows] = against_pool(view, pool, loss, start, self.steps, MomentumStep(), rows)
            trial_margin = mean_margin(trial)
            better = standing & (trial_margin > margin)
            batch[better], margin[better] = trial[better], trial_margin[better]
        return batch


def _foreteller(view: View, model: Surrogate, rehearsal: Rehearsal) -> Surrogate | None:
    """`model`, as it is or reading batch statistics, if it gives the rehearsal's logits."""
    batch = rehearsal.batch
    if agree(model.logits(batch, exact=True), rehearsal.logits, 1e-3):
        return model
    if not model.traits.coupled:
        live = LiveStatistics(model.predictor)
        with torch.set_grad_enabled(model.uses_autograd):
            logits = logits_of(live, view.for_model(batch)).detach()
        if agree(logits, rehearsal.logits, 1e-2):
            return view.surrogate(live, batch, None)
    return None


def _frozen(view: View, model: Surrogate, batch: Tensor) -> Surrogate:
    """`model` with its statistics fixed on `batch`, so that rows can be attacked one by one."""
    if not model.traits.coupled:
        return model
    return view.surrogate(FrozenStatistics(model.predictor, view.for_model(batch)), batch, None)
