"""What a defense is, and what it can offer an attacker beyond a black box."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from countermove.runtime.predictor import Labelled
from countermove.settings import Settings

# `defense(model, x, source)` gives a predictor. One that takes `state=` gives (predictor, state).
Defense = Callable[..., Any]


GameName = Literal["maximin", "online", "minimax"]
Order = NonNegativeInt | Literal["given"]


class Rows(Protocol):
    """Inputs that can be fetched by their numbers: a tensor, or files that stay on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


class Diagnosis(Settings):
    """How an adaptation went. A defense may set one as its predictor's attribute `diagnosis`."""

    curves: dict[str, tuple[float, ...]] = Field(default_factory=dict)  # Drawn in the report
    # Code to message. Those of the clean run join the result's flags.
    flags: dict[str, str] = Field(default_factory=dict)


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


# Takes batches, and through how many of the last updates on each a gradient is to lead. Adapts to
# them in turn, from the same state on every call, and gives the logits of each.
Unrolled = Callable[[Sequence[Tensor], int], list[Tensor]]


@runtime_checkable
class OffersUpdates(Protocol):
    """A defense that lets the attacker differentiate through its update steps."""

    def unrolled(self, model: nn.Module, x: Tensor, source: Labelled | None) -> Unrolled:
        """Set up for batches like `x`. A defense with memory also gets `state=`."""
