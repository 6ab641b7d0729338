"""What a defense is, and what it can offer an attacker beyond a black box."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from countermove.runtime.predictor import Labelled

# `defense(model, x, source)` gives a predictor. One that takes `state=` gives (predictor, state).
Defense = Callable[..., Any]


class Learner(Protocol):
    """A defense in the middle of minimising its objective."""

    def objective(self) -> Callable[[Tensor], Tensor]:
        """The defense's loss at its present weights, as a function of a minibatch of U."""

    def step(self, u: Tensor) -> None:
        """Take one optimiser step on that loss."""


@runtime_checkable
class OffersObjective(Protocol):
    """A defense that lets J-FPAM run its optimisation one step at a time."""

    def learner(self, model: nn.Module, x: Tensor, source: Labelled | None, steps: int) -> Learner:
        """Set up for `steps` steps on the batch `x`. A defense with memory also gets `state=`."""
