"""Choose which statistics BatchNorm uses, inside any module or function, without editing it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from countermove.runtime.predictor import Predictor

Moments = tuple[Tensor, Tensor]  # A centre and a variance for each channel


class NormCall(NamedTuple):
    """The arguments of `F.batch_norm`. `weight` and `bias` may also hold a row for each input."""

    input: Tensor
    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    def using(self, mean: Tensor, variance: Tensor) -> NormCall:
        return self._replace(running_mean=mean, running_var=variance, training=False)

    def __call__(self) -> Tensor:
        by_row = self.weight is not None and self.weight.ndim == 2
        if not by_row and not (self.running_mean is not None and self.running_mean.requires_grad):
            return F.batch_norm(*self)
        # The kernel takes neither a weight for each input nor a gradient for given statistics.
        x, mean, variance = self.input, self.running_mean, self.running_var
        if mean is None or variance is None or self.training:
            x = self._replace(weight=None, bias=None)()
            mean, scale = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        else:
            scale = (variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        shift = (0 if self.bias is None else self.bias) - mean * scale
        shape = -1, x.shape[1], *[1] * (x.ndim - 2)
        return torch.addcmul(shift.reshape(shape).to(x), x, scale.reshape(shape).to(x))


class Rewrite(TorchFunctionMode):
    """Passes every BatchNorm call through `rewrite`, and every median through `medians`."""

    def __init__(
        self,
        rewrite: Callable[[NormCall], NormCall],
        medians: Callable[[Tensor], Moments] | None = None,
    ) -> None:
        super().__init__()
        self.rewrite, self.medians = rewrite, medians or median_moments

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm:
            return self.rewrite(NormCall(*args, **(kwargs or {})))()
        return (self.medians if func is median_moments else func)(*args, **(kwargs or {}))


def median_moments(x: Tensor) -> Moments:
    """MedBN (Park et al., 2024): each channel's median, and the mean squared distance from it."""
    if has_torch_function((x,)):  # So that a `Rewrite` can freeze these too
        return handle_torch_function(median_moments, (x,), x)
    values = x.transpose(0, 1).flatten(1).to(torch.promote_types(x.dtype, torch.float32))
    median = values.median(1).values
    return median, (values - median[:, None]).square().mean(1)


class LiveStatistics(nn.Module):
    """`predictor`, with every BatchNorm reading the batch in front of it."""

    def __init__(self, predictor: Predictor, median: bool = False) -> None:
        super().__init__()
        self.predictor, self.median = predictor, median

    def forward(self, x: Tensor) -> Any:
        with Rewrite(self._live):
            return self.predictor(x)

    def _live(self, call: NormCall) -> NormCall:
        if call.input.numel() == call.input.shape[1]:
            return call  # One value a channel has no variance, so the stored statistics stay
        if self.median:
            like = call.input if call.weight is None else call.weight
            return call.using(*(moment.to(like) for moment in median_moments(call.input)))
        return call._replace(running_mean=None, running_var=None, training=True)


class FrozenStatistics(nn.Module):
    """`predictor`, with every BatchNorm that reads its batch fixed at what it read from `x`."""

    def __init__(self, predictor: Predictor, x: Tensor) -> None:
        super().__init__()
        self.predictor = predictor
        self.seen: list[Moments] = []
        with Rewrite(self._record, lambda x: self._keep(median_moments(x.detach()))):
            predictor(x.clone())

    def _keep(self, moments: Moments) -> Moments:
        self.seen.append(moments)
        return moments

    def _record(self, call: NormCall) -> NormCall:
        if call.training:
            values = call.input.detach().transpose(0, 1).flatten(1)
            variance, mean = torch.var_mean(values, 1, correction=0)
            return call.using(*self._keep((mean, variance)))
        assert call.running_mean is not None
        assert call.running_var is not None
        self._keep((call.running_mean, call.running_var))
        return call

    def forward(self, x: Tensor) -> Any:
        seen = iter(self.seen)

        def replay(call: NormCall) -> NormCall:
            moments = next(seen, None)
            return call if moments is None else call.using(*moments)

        with Rewrite(replay, lambda x: next(seen, None) or median_moments(x)):
            return self.predictor(x)
