"""The Distribution Invading Attack (Wu et al., 2023), as in its authors' code, with the
indiscriminate loss of Park et al. (2024)."""

from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from countermove.ascent import FixedStep
from countermove.attacks.base import Attack, Work, objective_on
from countermove.attacks.view import View


class DIA(Attack):
    """Sign steps from grey. Gradients pass through batch statistics, and ignore any update."""

    method: ClassVar[str] = "dia"

    steps: PositiveInt = 500
    step_size: PositiveFloat = 1 / 255  # In L2, this for each value of an input

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work(self.steps, 1),) * 2

    def __call__(self, view: View) -> Tensor:
        def capped(logits: Tensor, rows: Tensor) -> Tensor:
            return view.goal.cross_entropy(logits, rows).clamp(max=5)

        if self.surrogate is None:
            model = view.adapted(view.rehearse(view.x))
        else:
            model = view.base(self.surrogate)
        threat = view.threat
        grey = torch.full_like(view.x, sum(threat.bounds) / 2) if threat.bounds else view.x
        size = self.step_size * (view.x[0].numel() ** 0.5 if threat.norm == "l2" else 1)
        objective, rule = objective_on(view, model, capped), FixedStep(size / threat.eps)
        start = view.ball.project(grey)
        return view.ascend(objective, view.ball, rule, start, self.steps, keep_best=False)
