"""Optimisers as functions. A step makes a new value, so it can be kept, and differentiated."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Descent:
    """Weights, as one flat vector, with what the optimiser remembers of them."""

    weights: Tensor
    velocity: Tensor | float = 0.0
    squares: Tensor | float = 0.0
    rates: Tensor | float = 0.0
    taken: int = 0

    def sgd(self, gradient: Tensor, lr: float, momentum: float = 0.0) -> Self:
        velocity = momentum * self.velocity + gradient
        return replace(self, weights=self.weights - lr * velocity, velocity=velocity)

    def adam(self, gradient: Tensor, lr: float) -> Self:
        now = self._with_moments(gradient, 0.9)
        deviation = _root(now.squares / (1 - 0.999**now.taken)) + 1e-8
        step = lr / (1 - 0.9**now.taken) * now.velocity / deviation
        return replace(now, weights=self.weights - step)

    def adamod(self, gradient: Tensor, lr: float, beta1: float, beta3: float) -> Self:
        """Adam, with each rate capped by its own moving average (Ding et al., 2019)."""
        now = self._with_moments(gradient, beta1)
        rate = lr * (1 - 0.999**now.taken) ** 0.5 / (1 - beta1**now.taken)
        wanted = rate / (_root(now.squares) + 1e-8)
        rates = beta3 * self.rates + (1 - beta3) * wanted
        return replace(
            now, weights=self.weights - wanted.minimum(rates) * now.velocity, rates=rates
        )

    def _with_moments(self, gradient: Tensor, beta1: float) -> Self:
        return replace(
            self,
            velocity=beta1 * self.velocity + (1 - beta1) * gradient,
            squares=0.999 * self.squares + 0.001 * gradient.square(),
            taken=self.taken + 1,
        )


def _root(squares: Tensor | float) -> Tensor:
    return torch.as_tensor(squares + 1e-30).sqrt()  # Its slope stays finite at a zero gradient
