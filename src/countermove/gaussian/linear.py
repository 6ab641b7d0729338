"""Linear classifiers. The papers' labels −1 and +1 are the classes 0 and 1."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.threat import Norm


class Linear(nn.Module):
    """sign(θ·x + b), as a model with two logits."""

    def __init__(self, theta: Tensor | Sequence[float], bias: Tensor | float = 0.0) -> None:
        super().__init__()
        self.theta, self.bias = (
            nn.Parameter(torch.as_tensor(value, dtype=torch.float32).detach().clone())
            for value in (theta, bias)
        )
        if self.theta.ndim != 1 or self.bias.ndim or not self.theta.isfinite().all():
            raise InputError("A linear classifier takes a row of finite weights, and one bias.")

    def forward(self, x: Tensor) -> Tensor:
        score = x @ self.theta + self.bias
        return torch.stack([-score, score], -1) / 2

    def worst_perturbation(self, y: Tensor, eps: float, norm: Norm = "linf") -> Tensor:
        """For each label, the change within the budget that lowers the margin most."""
        check_budget(eps, norm)
        theta = self.theta.detach()
        step = theta.sign() if norm == "linf" else nn.functional.normalize(theta, dim=0)
        return -eps * signed(step.expand(len(y), -1), y)

    def reach(self, eps: float, norm: Norm = "linf") -> float:
        """How far that change lowers the margin: ε times the dual norm of θ."""
        check_budget(eps, norm)
        return eps * float(self.theta.detach().double().norm(p=1 if norm == "linf" else 2))


def signs(y: Tensor) -> Tensor:
    """The classes 0 and 1 as the papers' labels."""
    if not ((y == 0) | (y == 1)).all():
        raise InputError("The Gaussian models have two classes, with the labels 0 and 1.")
    return 2 * y - 1


def signed(x: Tensor, y: Tensor) -> Tensor:
    """y·x for each row. On data with no shift it has the mean μ, whatever the label."""
    if x.ndim != 2 or y.shape != x.shape[:1] or not len(x):
        raise InputError(
            f"The Gaussian models take rows of features and a label for each, not shapes "
            f"{tuple(x.shape)} and {tuple(y.shape)}."
        )
    return signs(y)[:, None] * x


def mean_classifier(source: Labelled) -> Linear:
    """The first paper's equation 6: the mean of y·x, at length 1."""
    return Linear(nn.functional.normalize(signed(*source).mean(0), dim=0))


def check_budget(eps: float, norm: str) -> None:
    if not (isinstance(eps, int | float) and 0 <= eps < inf) or norm not in ("linf", "l2"):
        raise InputError(
            f"The budget is a number from 0 up, in 'linf' or 'l2', not {eps!r} in {norm!r}."
        )
