"""Defenses that take a few gradient steps on the batch. Each writes its update once, as a function
of state and batch, and the same code both defends and is differentiated by the attacker."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import Statistics, scales_and_shifts
from countermove.defenses.tunable import Tunable, Tuned
from countermove.protocols import Unrolled
from countermove.runtime.predictor import Labelled, logits_of
from countermove.settings import Settings


class Stepwise[State: Descent](Settings):
    steps: PositiveInt = 1
    predict: Literal["before", "after"] = "before"  # The last update
    statistics: Statistics = "batch"
    # For updates, where the hardware has it and the probe allows it. A prediction made "before"
    # is the update's own pass, so it is in bf16 too.
    bf16: bool = False

    def tunable(self, model: nn.Module) -> Tunable:
        return self.opening(model, scales_and_shifts(model, self))

    def opening(self, model: nn.Module, names: list[str] | None = None) -> Tunable:
        return Tunable(model, self.statistics, names, self.bf16, self.predict == "before")

    @abstractmethod
    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> State: ...

    @abstractmethod
    def update(self, net: Tunable, state: State, x: Tensor) -> State:
        """One step. If `x` requires a gradient, the new state is differentiable in it."""

    def predictor(self, net: Tunable, state: State) -> nn.Module:
        return Tuned(net, state.weights)

    def adapt(
        self, net: Tunable, state: State, x: Tensor, depth: int, final: bool = False
    ) -> tuple[nn.Module, State]:
        """Take the steps. Gradients lead through the last `depth` of them.

        If the batch is the `final` one, an update that only later batches would feel is left out.
        """
        felt = self.steps - (self.predict == "before")
        states, steps = [state], felt if final else self.steps
        for left in reversed(range(steps)):
            states = [states[-1], self.update(net, states[-1], x if left < depth else x.detach())]
        return self.predictor(net, states[-1] if felt == steps else states[0]), states[-1]


class Online[State: Descent](Stepwise[State]):
    """Its state passes from batch to batch."""

    def __call__(
        self,
        model: nn.Module,
        x: Tensor,
        source: Labelled | None = None,
        state: State | None = None,
    ) -> tuple[nn.Module, State]:
        net = self.tunable(model)
        return self.adapt(net, state or self.start(net, x, source), x, depth=0)

    def unrolled(
        self, model: nn.Module, x: Tensor, source: Labelled | None, state: State | None = None
    ) -> Unrolled:
        net = self.tunable(model)
        first = state or self.start(net, x.detach(), source)

        def play(batches: Sequence[Tensor], depth: int) -> list[Tensor]:
            state, answers = first, []
            for index, batch in enumerate(batches, 1):
                # An update can be differentiated, in the weights too, if its batch can.
                opened = batch if batch.requires_grad else batch.detach().requires_grad_()
                predictor, state = self.adapt(net, state, opened, depth, index == len(batches))
                answers.append(logits_of(predictor, batch))
            return answers

        return play


class Episodic(Stepwise[Descent]):
    """It starts from the trained weights every time."""

    predict: Literal["before", "after"] = "after"
    statistics: Statistics = "source"

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None = None) -> nn.Module:
        return self.episode(self.tunable(model), x, depth=0)

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> Descent:
        return Descent(net.origin())

    def episode(self, net: Tunable, x: Tensor, depth: int) -> nn.Module:
        return self.adapt(net, self.start(net, x, None), x, depth)[0]

    def unrolled(self, model: nn.Module, x: Tensor, source: Any) -> Unrolled:
        net = self.tunable(model)
        return lambda batches, depth: [logits_of(self.episode(net, x, depth), x) for x in batches]
