"""RobustNorm: BatchNorm statistics that each input takes from itself, so poison has no way in."""

from itertools import count
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import Share, batch_norms
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.runtime.statistics import NormCall, Rewrite
from countermove.settings import Settings

_FLOOR = 0.01  # Of the stored variance, so that a flat channel is not blown up


class RobustNorm(Settings):
    """Move each layer's stored statistics part of the way to those of the one input.

    Early layers hold an image's look and late ones its class, so the move fades with depth.
    """

    default_batch_size: ClassVar[int] = 200

    mean: Share = 0.1  # How far the first layer's mean moves
    variance: Share = 0.3  # And the logarithm of its variance
    layers: PositiveInt = 20  # The move has faded after so many, or at the model's end

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None = None) -> nn.Module:
        depth = min(len(batch_norms(model)), self.layers)
        return _OwnStatistics(model.eval().requires_grad_(False), self, depth)


class _OwnStatistics(nn.Module):
    def __init__(self, model: nn.Module, settings: RobustNorm, depth: int) -> None:
        super().__init__()
        self.model, self.settings, self.depth = model, settings, depth

    def forward(self, x: Tensor) -> Any:
        seen = count()

        def rewrite(call: NormCall) -> NormCall:
            if call.training:
                raise InputError(
                    "RobustNorm starts from stored statistics, and this model has a BatchNorm "
                    "layer that keeps none. Train it with track_running_stats=True."
                )
            if call.input.shape[2:].numel() == 1 or (layer := next(seen)) >= self.depth:
                return call
            fade = 1 - layer / self.depth
            return _moved(call, fade * self.settings.mean, fade * self.settings.variance)

        with Rewrite(rewrite):
            output = self.model(x)
        if not (self.depth and next(seen)):
            raise InputError(
                "RobustNorm needs BatchNorm layers that see many positions of each input, as those "
                "after a convolution do, and this model has none."
            )
        return output


def _moved(call: NormCall, mean: float, variance: float) -> NormCall:
    """`call` with a scale and a shift for each input, which stand for the moved statistics."""
    assert call.running_mean is not None
    assert call.running_var is not None
    x, wide = call.input, torch.promote_types(call.input.dtype, torch.float32)
    positions, centre = tuple(range(2, x.ndim)), call.running_mean.to(wide)
    own, unit = x.mean(positions, dtype=wide), (call.running_var.to(wide) + call.eps).rsqrt()
    if x.dtype == torch.float16:
        x = x.float()  # Its squares would overflow
    # The mean squared distance from the stored mean. Two sums are much faster than `torch.var`.
    spread = (x * x).mean(positions, dtype=wide).addcmul(centre, centre.sub(own, alpha=2))
    scale = (spread.clamp(min=0) * unit.square() + _FLOOR).pow(-variance / 2)
    scale = scale if call.weight is None else scale * call.weight
    shift = scale * (own - centre) * (-mean * unit)
    return call._replace(weight=scale, bias=shift if call.bias is None else shift + call.bias)
