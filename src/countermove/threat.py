"""What an attacker may do. A norm is three operations: sample, step direction and projection."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Literal, Self

import torch
from torch import Tensor

Norm = Literal["linf", "l2"]
Bounds = tuple[float, float] | None


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value an input, shaped to broadcast against the batch `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Ball(ABC):
    """The points that may stand in for each row of `center`, inside the valid range."""

    center: Tensor
    radius: Tensor  # One a row, shaped by `per_row`. It is 0 where the attacker doesn't own the row
    low: float
    high: float

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, center=self.center[rows], radius=self.radius[rows])

    @abstractmethod
    def sample(self, generator: torch.Generator | None) -> Tensor:
        """A random point for each row. With `None`, the device's global generator draws it."""

    def _blank(self, generator: torch.Generator | None) -> Tensor:
        return torch.empty(self.center.shape, device=(generator or self.center).device)

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains most."""

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """The nearest allowed points."""

    @abstractmethod
    def length(self, change: Tensor) -> Tensor:
        """The norm of each row."""


class LinfBall(Ball):
    @cached_property
    def _corners(self) -> tuple[Tensor, Tensor]:
        return (
            (self.center - self.radius).clamp_(min=self.low),
            (self.center + self.radius).clamp_(max=self.high),
        )

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = self._blank(generator).uniform_(-1, 1, generator=generator)
        return self.project(self.center + self.radius * noise.to(self.center))

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, points: Tensor) -> Tensor:
        return points.clamp(*self._corners)

    def length(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(1)


class L2Ball(Ball):
    @cached_property
    def _room(self) -> tuple[Tensor, Tensor]:
        return self.low - self.center, self.high - self.center

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = self._blank(generator).normal_(generator=generator).to(self.center)
        return self.project(self.center + self.radius * self.direction(noise))

    def direction(self, gradient: Tensor) -> Tensor:
        tiny = torch.finfo(gradient.dtype).tiny
        # The squares of a very small gradient would underflow.
        gradient = gradient / per_row(gradient.flatten(1).abs().amax(1), gradient).clamp(min=tiny)
        return gradient / per_row(self.length(gradient), gradient).clamp(min=tiny)

    def project(self, points: Tensor) -> Tensor:
        # Shrinking and then clipping would waste the budget that the clip cuts off. The nearest
        # point is clip(t * change) for the largest t <= 1 that fits. Its squared length is concave
        # in t², so Newton's method climbs to that t from below and every iterate is allowed.
        change = points - self.center
        clipped = change.clamp(*self._room)
        squares, caps = change.square().flatten(1), clipped.square().flatten(1)
        budget = self.radius.view(-1, 1).square()
        tiny = torch.finfo(change.dtype).tiny
        scale = (budget / squares.sum(1, keepdim=True).clamp(min=tiny)).clamp(max=1)
        for _ in range(0 if self.high - self.low == inf else 4):
            scaled = scale * squares
            spare = (budget - scaled.minimum(caps).sum(1, keepdim=True)).clamp(min=0)
            slope = (squares * (scaled < caps)).sum(1, keepdim=True)
            scale = (scale + spare / slope.clamp(min=tiny)).clamp(max=1)
        return (self.center + per_row(scale.sqrt(), change) * change).clamp_(self.low, self.high)

    def length(self, change: Tensor) -> Tensor:
        return change.flatten(1).square().sum(1).sqrt()


@dataclass(frozen=True)
class Threat:
    """A budget, its norm, and the valid range of an input."""

    eps: float
    norm: Norm = "linf"
    bounds: Bounds = (0.0, 1.0)

    def around(self, x: Tensor, owned: Tensor | None = None) -> Ball:
        """The allowed points around `x`. Rows outside the mask `owned` can't move."""
        radius = x.new_full((len(x),), self.eps)
        if owned is not None:
            radius = radius * owned
        kind = LinfBall if self.norm == "linf" else L2Ball
        return kind(x, per_row(radius, x), *(self.bounds or (-inf, inf)))
