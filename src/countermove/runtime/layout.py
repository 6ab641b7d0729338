"""Channels-last memory for images, in which convolutions need no reordering."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from countermove.runtime.statistics import NormCall

_LONGEST_SUM = 2**12  # Of values of one channel that torch's own kernel is trusted with


class ChannelsLast(TorchFunctionMode):
    """Convolve in channels-last, also inside functions whose weights we can't reach."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and args and args[0].ndim == 4:
            args = (args[0].to(memory_format=torch.channels_last), *args[1:])
        elif func is F.batch_norm and _would_drift(call := NormCall(*args, **(kwargs or {}))):
            return _by_batch(call)
        elif func is F.group_norm and not args[0].requires_grad:
            args = (args[0].contiguous(), *args[1:])  # Or its backward pass crashes the process
        elif func is Tensor.view and not args[0].is_contiguous():
            func = Tensor.reshape  # The usual x.view(len(x), -1) fails in this layout
        return func(*args, **(kwargs or {}))


def _would_drift(call: NormCall) -> bool:
    """In this layout the CPU's kernel adds a channel's values up one by one, in float32. On 200
    large images its statistics are several percent off, which no probe on a few can show."""
    x = call.input
    if not call.training or x.ndim != 4 or x.device.type != "cpu" or x.is_contiguous():
        return False
    return x.numel() > _LONGEST_SUM * x.shape[1] and x.dtype in (torch.float32, torch.bfloat16)


def _by_batch(call: NormCall) -> Tensor:
    """Batch statistics from those of each position, whose sums are short."""
    x = call.input.contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        table = x.permute(0, 2, 3, 1).flatten(1)
        unused = torch.zeros(table.shape[1])  # Running ones in float32 make these so, for bf16 too
        moments = torch.batch_norm_update_stats(table, unused, unused.clone(), momentum=0)
        means, variances = (each.view(-1, x.shape[1]) for each in moments)
        mean = means.mean(0)
        variance = variances.add_(means.sub_(mean).square_()).mean(0)
        if call.running_mean is not None and call.running_var is not None:
            count = x.numel() / x.shape[1]
            unbiased = variance * count / (count - 1)
            # Unseen by autograd, as in torch's kernel: an earlier pass may have saved these.
            call.running_mean.data.lerp_(mean.to(call.running_mean), call.momentum)
            call.running_var.data.lerp_(unbiased.to(call.running_var), call.momentum)
    weight = torch.ones_like(mean) if call.weight is None else call.weight.float()
    bias = torch.zeros_like(mean) if call.bias is None else call.bias.float()
    return _Normalised.apply(x, weight, bias, mean, variance, call.eps)  # type: ignore[no-any-return]


class _Normalised(torch.autograd.Function):
    """BatchNorm in training mode, given the statistics of `x`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt())
        ctx.eps = eps
        return F.batch_norm(x, mean, var, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        slopes = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, None, None, mean, scale, True, ctx.eps, ctx.needs_input_grad[:3]
        )
        return *slopes, None, None, None
