"""Gradients for a predictor that hides its own (BPDA; Athalye, Carlini and Wagner, 2018)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from countermove.runtime.predictor import Predictor, logits_of

_LAYERS = {torch.conv1d, torch.conv2d, torch.conv3d, F.linear}
_INT8_LINEAR = "quantized.linear_dynamic"
_SOFTMAXES = {F.softmax, torch.softmax, Tensor.softmax}
_VOTES = {torch.argmax, Tensor.argmax, torch.max, Tensor.max, torch.topk, Tensor.topk}
_DEAD_ENDS = {
    getattr(owner, name)
    for owner in (torch, Tensor)
    for name in ("round", "floor", "ceil", "sign", "detach")
}


class _Bridge(TorchFunctionMode):
    """Carries the gradient of the input past whatever would lose it, and changes no value."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x = x
        self.lost = x  # The last tensor from which no gradient led on
        self.first_weight: Tensor | None = None
        self.votes: list[Tensor] = []  # Scores of which only the winner was taken
        self.endings: list[tuple[Tensor, Any]] = []  # Steps to leave out if they come last

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        source = self._source(func, args)
        if source is None and not _carries_gradient(args):
            return func(*args, **(kwargs or {}))
        with torch.inference_mode(False), torch.enable_grad():
            if source is not None:
                args = (_with_gradient_of(source.reshape(args[0].shape), args[0]), *args[1:])
            return self._call(func, args, kwargs or {})

    def _source(self, func: Any, args: Sequence[Any]) -> Tensor | None:
        """For a layer whose input has no gradient, the tensor that the input was made from."""
        is_layer = func in _LAYERS or str(func) == _INT8_LINEAR
        if not is_layer or len(args) < 2:
            return None
        # A purifier's own use of autograd leaves gradients that lead elsewhere.
        first = self.first_weight is None or args[1] is self.first_weight
        if _leads_to(args[0], self.x) if first else _carries_gradient(args[0]):
            return None
        if self.first_weight is None and args[0].numel() == self.x.numel():
            self.first_weight = args[1]
        source = self.x if args[1] is self.first_weight else self.lost
        return source if source.numel() == args[0].numel() else None

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = args[0]
        if func is Tensor.numpy:
            self.lost = given
            self.endings.append((given, given.detach().numpy()))
            return self.endings[-1][1]
        if func is Tensor.backward:  # The predictor trains, and must leave the graph for us
            kwargs = kwargs | {"retain_graph": True}
        output = func(*args, **kwargs)
        if func in _DEAD_ENDS:
            return _with_gradient_of(given, output)
        if str(func) == _INT8_LINEAR:
            weight, _ = torch.ops.quantized.linear_unpack(args[1])
            return _with_gradient_of(F.linear(given, weight.dequantize()), output)
        if func in _SOFTMAXES:
            self.endings.append((given, output))
        elif func in _VOTES and given.ndim == 2 and len(given) == len(self.x):
            self.votes.append(given)
        elif isinstance(output, Tensor) and _carries_gradient(given) and not output.requires_grad:
            self.lost = given if output.shape == getattr(given, "shape", None) else self.lost
        return output


def _with_gradient_of(source: Tensor, value: Tensor) -> Tensor:
    return value + (source - source.detach()).to(value.dtype)


def _carries_gradient(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_carries_gradient, value))
    return isinstance(value, Tensor) and value.grad_fn is not None


def _leads_to(value: Tensor, x: Tensor) -> bool:
    todo, seen = [value.grad_fn], set()
    while todo:
        if (node := todo.pop()) is not None and node not in seen:
            seen.add(node)
            todo += [earlier for earlier, _ in node.next_functions]
    return x.grad_fn in seen


def straight_through(predictor: Predictor, skip: bool = False) -> Predictor:
    """The same predictions. For the gradient, a step that has none is the identity: rounding,
    `detach`, a trip through NumPy, and with `skip` all that precedes the first layer. `no_grad` is
    ignored, a final softmax is left out, and hard votes give way to the scores behind them.
    """

    def bridged(x: Tensor) -> Any:
        plain = (x.detach() if skip else x).clone()
        # The predictor may update a weight in place that the gradient still needs.
        copies = saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda kept: kept)
        with copies, _Bridge(x) as bridge:
            output = predictor(plain)
        for before, after in reversed(bridge.endings):
            output = before if after is output else output
        if isinstance(output, Tensor) and not output.requires_grad:
            votes = [scores for scores in bridge.votes if scores.shape == output.shape]
            return torch.stack(votes).mean(0) if votes else output
        return output

    return bridged


def guided(predictor: Predictor, guide: Predictor) -> Predictor:
    """The logits of `predictor` with the gradient of `guide`."""

    def combined(x: Tensor) -> Tensor:
        own, guiding = logits_of(predictor, x.detach()).detach(), logits_of(guide, x)
        # One of them may have a column of doubt that the other lacks.
        return _with_gradient_of(F.pad(guiding, (0, own.shape[1] - guiding.shape[1])), own)

    return combined
