"""Convolutions and linear layers whose weights are constants.

On a CPU the weights are laid out for oneDNN once, not at every call, and ReLU runs in the same
kernel. No gradient leads to the weights.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from countermove.runtime import winograd

_LANES = 16  # A kernel computes this many channels at once, however few there are
Pair = tuple[int, int]


class Geometry(NamedTuple):
    """The last arguments of `torch.conv2d`."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1


class Layer:
    """A convolution, or with no `geometry` a linear layer."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, geometry: Geometry | None, relu: bool = False
    ) -> None:
        self.weight, self.bias, self.geometry, self.relu = weight, bias, geometry, relu
        self._packed: Tensor | None = None
        self._backward: dict[torch.Size, Callable[[Tensor], Tensor]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        x = self._laid_out(x)
        if x.device.type == "cpu":
            return _Differentiated.apply(x, self)  # type: ignore[no-any-return]
        if self.geometry is None:
            y = F.linear(x, self.weight, self.bias)
        else:
            y = F.conv2d(x, self._weight_laid_out, self.bias, *self.geometry)
        return y.relu_() if self.relu else y

    def _laid_out(self, x: Tensor) -> Tensor:
        layout = torch.channels_last if self.geometry else torch.contiguous_format
        return x.to(self.weight.dtype).contiguous(memory_format=layout)

    @cached_property
    def _weight_laid_out(self) -> Tensor:
        return self._laid_out(self.weight)

    def _by_winograd(self, x: Tensor) -> bool:
        plain = self.geometry == Geometry(padding=(1, 1)) and not torch.is_autocast_enabled("cpu")
        return plain and winograd.repays(self.weight, x)

    @cached_property
    def _kernels(self) -> Tensor:
        return winograd.transformed(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        if self._by_winograd(x):
            return winograd.convolve(x, self._kernels, self.bias, self.relu)
        onednn, after = torch.ops.mkldnn, ("relu" if self.relu else "none", list[float](), "")
        if self.geometry is None:
            if self._packed is None:
                self._packed = onednn._reorder_linear_weight(self.weight, x[..., 0].numel())
            return cast(Tensor, onednn._linear_pointwise(x, self._packed, self.bias, *after))
        stride, padding, dilation, groups = self.geometry
        shape = padding, stride, dilation, groups
        if self._packed is None:
            self._packed = onednn._reorder_convolution_weight(self.weight, *shape, x.shape)
        return cast(
            Tensor, onednn._convolution_pointwise(x, self._packed, self.bias, *shape, *after)
        )

    def backward(self, gradient: Tensor, x: Tensor) -> Tensor:
        """From the gradient at the output to that at the input `x`."""
        gradient, geometry = self._laid_out(gradient), self.geometry
        if self._by_winograd(x):
            return winograd.backward(gradient, self._kernels)
        if geometry is None or _has_mirror(geometry, self.weight):
            if (size := x.shape[1:]) not in self._backward:
                self._backward[size] = self._mirror(size[1:], gradient.shape[2:])
            return self._backward[size](gradient)
        found: Tensor = torch.ops.aten.convolution_backward(
            *(gradient, x, self._weight_laid_out, None, *geometry[:3]),
            *(False, (0, 0), geometry.groups, (True, False, False)),
        )[0]
        return found

    def _mirror(self, inputs: Sequence[int], outputs: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """The backward pass as a forward one.

        An image has too few channels to fill the lanes, so each position of this convolution
        gives a whole block of pixels.
        """
        if self.geometry is None:
            return Layer(self.weight.T.contiguous(), None, None).forward
        (stride, _), paddings = self.geometry[:2]
        jump = max(isqrt(_LANES // self.weight.shape[1]) // stride, 1)
        block, kernels = stride * jump, self.weight.shape[2:]
        (rows, top), (columns, left) = (
            _taps(stride, jump, *sizes)
            for sizes in zip(kernels, paddings, inputs, outputs, strict=True)
        )
        padded = F.pad(self.weight, (0, 1, 0, 1)).transpose(0, 1)  # Tap -1 is a zero
        weight = padded[:, :, rows[:, None, :, None], columns[None, :, None, :]]
        weight = weight.permute(0, 2, 3, 1, 4, 5).flatten(0, 2).contiguous()
        mirror = Layer(weight, None, Geometry((jump, jump), (top, left))).forward

        def backward(gradient: Tensor) -> Tensor:
            blocks = mirror(gradient)
            pixels = F.pixel_shuffle(blocks, block) if block > 1 else blocks
            return pixels[:, :, : inputs[0], : inputs[1]]

        return backward


def _has_mirror(geometry: Geometry, weight: Tensor) -> bool:
    (across, down), plain = geometry.stride, geometry.dilation == (1, 1) and geometry.groups == 1
    patches = weight.shape[2:] == geometry.stride  # As a vision transformer cuts them
    narrow = weight.shape[1] * across**2 <= _LANES
    return plain and across == down and (across == 1 or narrow or patches)


def _taps(
    stride: int, jump: int, kernel: int, padding: int, inputs: int, outputs: int
) -> tuple[Tensor, int]:
    """Along one axis: the tap that joins each pixel of a block to each output near it, or -1;
    and how many outputs before the block's own that begins."""
    block = stride * jump
    last = (block - 1 + padding) // stride
    # Far enough back for the kernel, and for the padded outputs to reach the last block.
    reach = (inputs - 1) // block * jump + last + 1 - outputs
    back = max((kernel - 1 - padding) // stride, reach, 0)
    taps = torch.arange(block)[:, None] + padding - stride * torch.arange(-back, last + 1)
    return taps.masked_fill((taps < 0) | (taps >= kernel), -1), back


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Layer) -> Tensor:
        y = layer.forward(x)
        ctx.layer, ctx.like = layer, x.detach()  # Only its shape is read
        ctx.save_for_backward(*[y] * layer.relu)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if ctx.layer.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, *ctx.saved_tensors, 0)
        return ctx.layer.backward(gradient, ctx.like), None
