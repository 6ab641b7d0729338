"""Projected gradient descent on cross-entropy (Madry et al., 2018), and its use for transfer."""

from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from countermove.ascent import FixedStep, Objective
from countermove.attacks.base import Attack, Work, objective_on
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View
from countermove.threat import per_row


class PGDBased(Attack):
    """An attack whose inner maximisation is PGD."""

    steps: PositiveInt = 40
    step_size: PositiveFloat | None = None  # In the units of eps

    def rule(self, view: View) -> FixedStep:
        if self.step_size is not None:
            return FixedStep(self.step_size / view.threat.eps)
        # The steps add up to 2.5 budgets or more. The least in L∞ is MNIST's usual 0.01 of 0.3; on
        # a sphere most of a step is projected away, so L2 needs more.
        return FixedStep(max(2.5 / self.steps, 1 / 30 if view.threat.norm == "linf" else 1 / 5))

    def maximise(self, view: View, objective: Objective, times: int = 1) -> Tensor:
        """From the clean batch plus noise, each input's iterate of highest loss."""
        start = view.ball.sample(view.generator)
        if view.threat.norm == "l2":  # From the sphere, small steps never shed all the noise
            shares = torch.rand(len(start), generator=view.generator).to(start)
            start = view.x.lerp(start, per_row(shares, start))
        return view.ascend(objective, view.ball, self.rule(view), start, self.steps * times)

    def against(self, view: View, model: Surrogate) -> Tensor:
        return self.maximise(view, objective_on(view, model, view.goal.log_odds))


class PGD(PGDBased):
    """One run on F, with every step taken for every input."""

    method: ClassVar[str] = "pgd"
    adaptive: ClassVar[bool] = False

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work(self.steps),) * 2

    def __call__(self, view: View) -> Tensor:
        return self.against(view, view.base(self.surrogate))


class Transfer(PGD):
    """PGD on F or on `surrogate`, handed to the defense in the hope that it carries over."""

    method: ClassVar[str] = "transfer"
