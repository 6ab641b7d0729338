"""What the referee lets an attacker do with the defense, from the states that it has grown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from countermove.attacks.goal import Goal
from countermove.protocols import Learner, Unrolled
from countermove.runtime.predictor import Predictor


@dataclass(frozen=True)
class Rehearsal:
    """The defense, run on one of the attacker's own seeds."""

    batch: Tensor
    predictor: Predictor  # It takes rows in the order `order`
    order: Tensor
    logits: Tensor  # For the rows of `batch`. If it abstains, the last column is its doubt
    margin: Tensor  # Positive in the rows where the attacker has its way
    accuracy: float  # With `target`, the share of wishes not granted


@dataclass(frozen=True)
class Later:
    """The rest of a stream that is being poisoned."""

    x: Tensor  # The next batch with rows that count, unchanged
    goal: Goal
    now: int  # How many rows count in this batch
    safe: int  # In later batches with no poison of their own
    exposed: int  # And in those with some
    doses: int  # The poisoned batches that are left, with this one


class Sparring(Protocol):
    @property
    def remembers(self) -> bool:
        """Whether state passes from batch to batch."""

    @property
    def histories(self) -> int:
        """How many states the runs take turns to start from."""

    @property
    def offers_updates(self) -> bool: ...

    def run(self, batch: Tensor, fixed: int | None) -> tuple[Predictor, Tensor, Tensor]:
        """The predictor, row order and logits, on a new seed or the `fixed` one of that number."""

    def stream(self, batches: Sequence[Tensor]) -> Tensor:
        """The logits of the last of `batches`, played in turn, always on the same seeds."""

    def answer(self, batch: Tensor) -> object:
        """Adapt and predict, with nothing done to stop a gradient."""

    def learner(self, batch: Tensor, steps: int) -> Learner: ...

    def unrolled(self, batch: Tensor) -> Unrolled: ...
