"""Gradients for a predictor that hides its own (BPDA; Athalye, Carlini and Wagner, 2018)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from countermove.runtime.predictor import Predictor, logits_of

_LAYERS = {torch.conv1d, torch.conv2d, torch.conv3d, F.linear}
_SOFTMAXES = {F.softmax, torch.softmax, Tensor.softmax}
_DEAD_ENDS = {
    getattr(owner, name)
    for owner in (torch, Tensor)
    for name in ("round", "floor", "ceil", "sign", "detach")
}


class _Bridge(TorchFunctionMode):
    """Adds `zero`, which carries the gradient, to the input of the first layer that fits it."""

    def __init__(self, zero: Tensor) -> None:
        super().__init__()
        self.zero = zero
        self.first_weight: Tensor | None = None
        self.endings: list[tuple[Tensor, Any]] = []  # Steps to leave out if they come last

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        fits = func in _LAYERS and len(args) > 1 and args[0].numel() == self.zero.numel()
        if fits and self.first_weight is None:
            self.first_weight = args[1]
        first = fits and args[1] is self.first_weight
        if not (first or _carries_gradient(args)):
            return func(*args, **(kwargs or {}))
        with torch.inference_mode(False), torch.enable_grad():
            if first:
                args = (args[0] + self.zero.reshape(args[0].shape), *args[1:])
            if func is Tensor.numpy:
                self.endings.append((args[0], args[0].detach().numpy()))
                return self.endings[-1][1]
            output = func(*args, **(kwargs or {}))
            if func in _SOFTMAXES:
                self.endings.append((args[0], output))
            elif func in _DEAD_ENDS:
                return output.detach() + (args[0] - args[0].detach())
            return output


def _carries_gradient(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_carries_gradient, value))
    return isinstance(value, Tensor) and value.grad_fn is not None


def straight_through(predictor: Predictor) -> Predictor:
    """The same predictions. For the gradient, all that precedes the first layer is the identity,
    so is any rounding or `detach` after it, `no_grad` is ignored, and a final softmax or `numpy`
    is left out.
    """

    def bridged(x: Tensor) -> Any:
        plain = x.detach().clone()
        with _Bridge(x - x.detach()) as bridge:
            output = predictor(plain)
        for before, after in reversed(bridge.endings):
            output = before if after is output else output
        return output

    return bridged


def guided(predictor: Predictor, guide: Predictor) -> Predictor:
    """The logits of `predictor` with the gradient of `guide`."""

    def combined(x: Tensor) -> Tensor:
        borrowed = logits_of(guide, x)
        return logits_of(predictor, x.detach()).detach() + (borrowed - borrowed.detach())

    return combined
