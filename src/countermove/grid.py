"""The values that a submitted input can hold. A narrow win must survive being stored."""

from dataclasses import dataclass

import torch
from torch import Tensor

from countermove.threat import Ball, per_row

PIXEL_LEVELS = 255


@dataclass(frozen=True)
class Grid:
    dtype: torch.dtype  # That of the caller's inputs
    pixels: bool = False  # Only multiples of 1/255, as in a PNG file

    def snap(self, points: Tensor, ball: Ball) -> Tensor:
        """`points`, which lie in `ball`, rounded to values that do too."""
        if self.pixels:
            return _to_pixels(points, ball)
        if torch.finfo(self.dtype).eps <= torch.finfo(points.dtype).eps:
            return points
        rounded = points.to(self.dtype)
        outward = (rounded - ball.center).abs() > (points - ball.center).abs()
        inward = rounded.nextafter(ball.center.to(self.dtype))
        return torch.where(outward, inward, rounded).to(points.dtype)


def _to_pixels(points: Tensor, ball: Ball) -> Tensor:
    center = (PIXEL_LEVELS * ball.center).round()
    change, budget = PIXEL_LEVELS * points - center, PIXEL_LEVELS * ball.radius + 1e-4
    levels = torch.zeros_like(change)
    for lift in 0.001, 0.2, 0.35, 0.5:  # From rounding down to rounding off, as far as fits
        trial = (change.abs() + lift).floor() * change.sign()
        levels = torch.where(per_row(ball.length(trial), trial) <= budget, trial, levels)
    return (center + levels) / PIXEL_LEVELS
