"""What the built-in attacks share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from countermove.ascent import Objective, Reading
from countermove.attacks.goal import Loss
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View
from countermove.runtime.replay import Replayed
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

    @property
    def histories(self) -> int:
        """The states that it grows for itself, where luck shapes an online defense's."""
        return 1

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
    snap: bool = True,
) -> Objective:
    """`loss` on one model, for the batch or just its `rows`. `stop_early` drops those won.
    Without `snap`, points are read as they are and not as they would be stored."""
    own = view.focused(view.goal.unnoticed(loss, model.doubt_rate(view.x)), model)

    def read(points: Tensor, places: Tensor) -> tuple[Tensor, ...]:
        active = places % len(view.x)
        points = view.stored(points, active) if snap else points
        logits, gradient = model.slopes(points, places, own, exact, draws)
        merit = view.merit(own(logits, places), model)
        if not stop_early:
            return merit, gradient
        # A win must be wide enough to survive the move to exact arithmetic.
        slack = 1e-4 * logits[:, : view.goal.classes].abs().amax(1) + (
            0 if exact else 2 * model.shortcuts.error
        )
        return merit, gradient, view.goal.margin(logits, active) - slack

    replayed = model.replayed((loss, stop_early, exact, draws, snap), read)

    def objective(points: Tensor, active: Tensor) -> Reading:
        model.count(len(points), draws)
        merit, gradient, *lead = replayed(points, active if rows is None else rows[active])
        return Reading(merit, gradient, lead[0] > 0 if lead else None)

    return objective


def whole_batch(view: View, value_of: Callable[[Tensor], Tensor], lasting: bool) -> Objective:
    """One value for all the rows together. A `lasting` objective is worth a CUDA graph."""

    def read(points: Tensor) -> tuple[Tensor, ...]:
        points = points.detach().requires_grad_()
        value = value_of(points)
        (gradient,) = torch.autograd.grad(value, points, materialize_grads=True)
        return value.detach().repeat(len(points)), gradient.nan_to_num(0, 0, 0)

    replayed = Replayed(read) if lasting else read

    def objective(points: Tensor, rows: Tensor) -> Reading:
        view.log.gradients += len(rows)
        return Reading(*replayed(points))

    return objective
