"""One batch of the game as the attacker sees it. An attack is a function from this to a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from countermove.ascent import Objective, Rule, ascend
from countermove.attacks.diary import Diary, Log
from countermove.attacks.goal import Goal, Loss
from countermove.attacks.sparring import Later, Rehearsal, Sparring
from countermove.attacks.surrogate import Surrogate
from countermove.grid import Grid
from countermove.progress import track
from countermove.protocols import Learner
from countermove.runtime.clock import Deadline
from countermove.runtime.copies import private_copy
from countermove.runtime.device import require_memory
from countermove.runtime.fast import sampled_traits
from countermove.runtime.predictor import Abstention, Labelled, Predictor, as_logits
from countermove.runtime.statistics import LiveStatistics
from countermove.runtime.traits import Traits, footprint_of, traits_of
from countermove.threat import Ball, Threat

GAIN = 0.005  # A smaller drop in accuracy doesn't count as progress


def far_apart(accuracies: Sequence[float], inputs: int) -> bool:
    """Whether runs differ by much more than independent luck on each input would explain."""
    return bool(max(accuracies) - min(accuracies) > 0.05 + 1.5 / inputs**0.5)


@dataclass
class View:
    model: nn.Module  # A copy of F
    x: Tensor
    y: Tensor
    owned: Tensor  # Mask of the rows that the attacker may change
    scored: Tensor  # Mask of the rows that accuracy is measured on
    target: Tensor  # The wished labels, -1 for none
    source: Labelled | None
    threat: Threat
    static: bool  # No defense, and F gives each input one answer
    defense: Sparring
    later: Later | None
    _grid: Grid
    _traits: Traits
    _dtype: torch.dtype
    _bf16: bool
    _classes: int
    _deadline: Deadline
    _diary: Diary
    curve: list[float] = field(default_factory=list)  # The accuracy of each rehearsal

    @property
    def generator(self) -> torch.Generator:
        return self._diary.generator

    @property
    def log(self) -> Log:
        return self._diary.log

    def step(self, work: Callable[[], Tensor]) -> Tensor:
        """Do `work`, unless a killed run already has. It must not rehearse or change state."""
        return self._diary.step(work)

    def ascend(
        self,
        objective: Objective,
        ball: Ball,
        rule: Rule,
        start: Tensor,
        steps: int,
        keep_best: bool = True,
    ) -> Tensor:
        """Gradient ascent, as a step that is kept and that heeds the time limit."""
        return self.step(
            lambda: ascend(objective, ball, rule, start, steps, keep_best, self.out_of_time)
        )

    def out_of_time(self) -> bool:
        """For work that would go on otherwise: a true answer is noted as having cut it short."""
        if passed := self._deadline.passed():
            self.log.flags.add("time-limit")
        return passed

    def in_time[T](self, items: Sequence[T], label: str) -> Iterator[T]:
        """The first of `items`, and the others while there is time."""
        for index, item in enumerate(track(items, label)):
            if index and self.out_of_time():
                return
            yield item

    @cached_property
    def ball(self) -> Ball:
        return self.threat.around(self.x, self.owned)

    @cached_property
    def goal(self) -> Goal:
        return Goal.of(self.y, self.owned, self.scored, self.target, self._classes)

    @cached_property
    def poisoning(self) -> bool:
        return not bool(self.owned.all())

    def stored(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """The batch, or its `rows`, as the defense will get it once it is submitted."""
        if self._grid == Grid(points.dtype):
            return points
        return self._grid.snap(points, self.ball if rows is None else self.ball[rows])

    def touched(self, points: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return (points != self.x[rows]).flatten(1).any(1)

    def rehearse(self, batch: Tensor) -> Rehearsal:
        """Run the defense on `batch`, from the state that the earlier batches left."""
        rehearsal = self.glance(batch)
        self.curve.append(rehearsal.accuracy)
        return rehearsal

    def glance(self, batch: Tensor, fixed: int | None = None) -> Rehearsal:
        """A rehearsal that doesn't count as a round. Those of one `fixed` number share a seed."""
        batch = self.stored(batch)
        predictor, order, logits = self.defense.run(batch, fixed)
        self.log.defense_runs += 1
        margin = self.goal.margin(logits, touched=self.touched(batch))
        return Rehearsal(batch, predictor, order, logits, margin, self.goal.left(margin))

    def sequel(self, batch: Tensor, doses: int) -> Tensor:
        """The logits of a later batch, once the defense has had `batch` so many times."""
        assert self.later is not None
        self.log.defense_runs += doses + 1
        return self.defense.stream([*[self.stored(batch)] * doses, self.later.x])

    def learner(self, batch: Tensor, steps: int) -> Learner:
        """The defense's own optimisation, if it offers that, set up for `steps` steps."""
        self.log.defense_runs += 1
        return self.defense.learner(batch, steps)

    def gaining(self, patience: int) -> bool:
        """Whether the last `patience` rehearsals beat all those before."""
        earlier, recent = self.curve[:-patience], self.curve[-patience:]
        return not earlier or min(recent) < min(earlier) - GAIN

    def note_if_gaining(self) -> None:
        """For an attack that has used up its rounds."""
        if min(self.curve) > 0 and self.gaining(max(len(self.curve) // 4, 1)):
            self.log.flags.add("still-gaining")

    def for_model(self, batch: Tensor) -> Tensor:
        """`batch` in the precision that F and the defense take."""
        return batch.to(self._dtype)

    def base(self, model: nn.Module | None = None) -> Surrogate:
        """F ready to be attacked, or `model` in its place."""
        # Probing on noise avoids the ties that flat backgrounds cause in max pooling.
        noisy = self.for_model(self.ball.sample(self.generator))
        if model is None:
            return self._prepared(self.model, noisy, self._traits)
        model = private_copy(model, "the surrogate").to(noisy.device, self._dtype).eval()
        return self._prepared(
            model, noisy, sampled_traits(model, noisy, footprint_of(model, noisy))
        )

    def adapted(self, rehearsal: Rehearsal) -> Surrogate:
        """The predictor that a rehearsal returned, ready to be attacked."""
        predictor, order = rehearsal.predictor, rehearsal.order
        batch = self.for_model(rehearsal.batch)
        traits = traits_of(predictor, batch[order])
        if not traits.coupled:
            return self._prepared(predictor, batch, traits)

        def in_its_order(x: Tensor) -> Any:
            if len(x) != len(order):
                return predictor(x)
            output, back = predictor(x[order]), order.argsort()
            logits = as_logits(output, len(x)).to(x.device)[back]
            if isinstance(output, Abstention):
                return Abstention(logits, output.reject[back])
            return logits

        return self._prepared(in_its_order, batch, traits)

    def surrogate(self, predictor: Predictor, batch: Tensor, traits: Traits | None) -> Surrogate:
        """Any predictor ready to be attacked near `batch`. Traits not given are probed."""
        batch = self.for_model(batch)
        traits = traits or traits_of(predictor, batch)
        surrogate = Surrogate(predictor, batch, traits, self._bf16, self.model, self._count)
        if traits.coupled:
            require_memory(batch.device, surrogate.footprint.total, len(batch))
        return surrogate

    def focused(self, loss: Loss, surrogate: Surrogate) -> Loss:
        """`loss` on the rows that count. Where no gradient leads from those to the owned rows,
        the owned rows attack their own labels, which may still mislead the adaptation."""
        if not (surrogate.traits.coupled and self.poisoning):
            return loss
        return lambda logits, rows: loss(logits, rows) * self.goal.counted[rows]

    def merit(self, losses: Tensor, surrogate: Surrogate) -> Tensor:
        """How to rank each row's iterates. Poison has no loss of its own, only the batch's."""
        if surrogate.traits.coupled and self.poisoning:
            return losses.sum().expand_as(losses)
        return losses

    def _prepared(self, predictor: Predictor, batch: Tensor, traits: Traits) -> Surrogate:
        if self.poisoning and not traits.coupled:
            # Poison needs a path to the other rows, and batch statistics are the usual one.
            live = self.surrogate(LiveStatistics(predictor), batch, None)
            if live.traits.coupled:
                return live
        return self.surrogate(predictor, batch, traits)

    def _count(self, surrogate: Surrogate, gradients: int) -> None:
        self.log.gradients += gradients
        if surrogate.masked:
            self.log.flags.add("masked-gradients")
