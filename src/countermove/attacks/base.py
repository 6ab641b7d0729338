"""What the built-in attacks share."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from countermove.ascent import Objective, Reading
from countermove.attacks.goal import Loss
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View
from countermove.settings import Settings


class Work(NamedTuple):
    steps: float  # Gradient steps, each on every input
    runs: float = 0  # Of the defense


class Attack(Settings):
    method: ClassVar[str]
    adaptive: ClassVar[bool] = True  # Whether it attacks the defense, and not just one model

    surrogate: nn.Module | None = Field(default=None, repr=False)  # Where to start, if not F

    @property
    def name(self) -> str:
        return self.method

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        """About the least and the most that it will do, for the forecast."""
        return Work(0), Work(0)

    @abstractmethod
    def __call__(self, view: View) -> Tensor:
        """The batch to submit in place of `view.x`."""


def objective_on(
    view: View,
    model: Surrogate,
    loss: Loss,
    rows: Tensor | None = None,
    stop_early: bool = False,
    exact: bool = False,
    draws: int | None = None,
) -> Objective:
    """`loss` on one model, for the batch or just its `rows`. `stop_early` drops those won."""
    loss = view.focused(view.goal.unnoticed(loss, model.doubt_rate(view.x)), model)

    def read(points: Tensor, active: Tensor) -> Reading:
        active = active if rows is None else rows[active]
        logits, gradient = model.gradient(view.stored(points, active), active, loss, exact, draws)
        solved = None
        if stop_early:
            # A win must be wide enough to survive the move to exact arithmetic.
            slack = 1e-4 * logits[:, : view.goal.classes].abs().amax(1) + (
                0 if exact else 2 * model.shortcuts.error
            )
            solved = view.goal.margin(logits, active) > slack
        return Reading(view.merit(loss(logits, active), model), gradient, solved)

    return read
