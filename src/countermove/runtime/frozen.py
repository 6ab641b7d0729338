"""A predictor whose weights stay as they are needs less work at each call: BatchNorm is folded into
the layer before it, and weights are cast and laid out once.

The layers are found by watching the predictor run, so it may be any function.
"""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from countermove.runtime.device import plain_autograd
from countermove.runtime.layers import Geometry, Layer
from countermove.runtime.layout import ChannelsLast
from countermove.runtime.predictor import Predictor, logits_of
from countermove.runtime.statistics import NormCall
from countermove.runtime.traits import agree, rounding

_WEIGHTED = torch.conv2d, F.linear
_RELUS = F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_
_AUTOGRAD = Tensor.backward, torch.autograd.backward, torch.autograd.grad
_MOST_BYTES = 2**30  # Of weights. Each is held up to eight more times
_FEWEST_LINEAR_WEIGHTS = 2**14  # A smaller product is quicker than the way round to it


@dataclass
class _Call:
    func: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    readers: list[_Call] = field(default_factory=list)  # Of its result

    @property
    def key(self) -> Hashable:
        """Equal for two calls that differ in their input alone."""
        return self.func, _identity(self.args[1:]), _identity(list(self.kwargs.items()))

    def only_reader(self, *funcs: Any) -> _Call | None:
        return self.readers[0] if len(self.readers) == 1 and self.readers[0].func in funcs else None


def _identity(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.data_ptr(), value._version, value.shape, value.stride()
    return tuple(map(_identity, value)) if isinstance(value, tuple | list) else value


class _Watching(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.makers: dict[int, tuple[Tensor, _Call]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _AUTOGRAD:
            raise NotImplementedError("It may train its weights as it predicts.")
        call, output = _Call(func, args, kwargs or {}), func(*args, **(kwargs or {}))
        if output is None or any(isinstance(each, Tensor) for each in tree_leaves(output)):
            for read in tree_leaves((args, kwargs)):
                if id(read) in self.makers:
                    self.makers[id(read)][1].readers.append(call)
        if isinstance(output, Tensor):
            self.makers[id(output)] = output, call
            self.calls.append(call)
        return output


@dataclass
class _Chain:
    """A layer, with the BatchNorm and ReLU after it if nothing else reads what lies between."""

    call: _Call
    norm: _Call | None
    relu: _Call | None
    layers: dict[torch.dtype, Layer] = field(default_factory=dict)

    @classmethod
    def from_layer(cls, call: _Call) -> _Chain:
        norm = call.only_reader(F.batch_norm)
        along_channels = call.func is torch.conv2d or call.args[0].ndim == 2
        if norm and (NormCall(*norm.args, **norm.kwargs).training or not along_channels):
            norm = None
        return cls(call, norm, (norm or call).only_reader(*_RELUS))

    @property
    def absorbed(self) -> list[_Call]:
        return [call for call in (self.norm, self.relu) if call]

    @property
    def key(self) -> Hashable:
        return tuple(call.key for call in (self.call, *self.absorbed))

    def layer(self, dtype: torch.dtype) -> Layer:
        if dtype not in self.layers:
            with torch.no_grad():
                self.layers[dtype] = self._folded(dtype)
        return self.layers[dtype]

    def _folded(self, dtype: torch.dtype) -> Layer:
        _, weight, bias, *rest = self.call.args
        if self.norm:
            norm: Any = NormCall(*self.norm.args, **self.norm.kwargs)
            scale = (norm.running_var + norm.eps).rsqrt()
            scale = scale if norm.weight is None else scale * norm.weight
            bias = ((0 if bias is None else bias) - norm.running_mean) * scale
            bias = bias if norm.bias is None else bias + norm.bias
            weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
        geometry = Geometry._make([*map(_pair, rest[:3]), *rest[3:]]) if rest else None
        weight, bias = weight.detach().to(dtype), bias if bias is None else bias.detach().to(dtype)
        return Layer(weight.contiguous(), bias, geometry, self.relu is not None)


def _chains(predictor: Predictor, x: Tensor) -> list[_Chain]:
    with _Watching() as seen:
        logits_of(predictor, x)
    return [_Chain.from_layer(call) for call in seen.calls if _suits(call)]


def _suits(call: _Call) -> bool:
    if call.func is F.linear:
        return len(call.args) == 3 and call.args[1].numel() >= _FEWEST_LINEAR_WEIGHTS
    called_as_by_modules = call.func is torch.conv2d and len(call.args) == 7
    return called_as_by_modules and call.args[0].ndim == 4 and not isinstance(call.args[4], str)


class Frozen(ChannelsLast):
    """While this is entered, the chains run as one layer each, in autocast's precision."""

    def __init__(self, chains: dict[Hashable, _Chain], exact: _Chain | None = None) -> None:
        super().__init__()
        self.chains, self.exact = chains, exact
        self.ahead: dict[int, tuple[Tensor, list[Any]]] = {}  # What each result has had already

    @classmethod
    def of(cls, predictor: Predictor, x: Tensor) -> Frozen | None:
        """Of the layers that are the same for other inputs, if the logits then stay the same."""
        try:
            with plain_autograd(), torch.no_grad():
                frozen = cls._of_constants(_chains(predictor, x[-2:]), _chains(predictor, x[:3]))
                if frozen is None:
                    return None
                x = x[:4]
                with frozen:
                    logits = logits_of(predictor, x)
                return frozen if agree(logits_of(predictor, x), logits, rounding(x)) else None
        except Exception:  # The model's code, or this build of torch, doesn't allow it
            return None

    @classmethod
    def _of_constants(cls, first: list[_Chain], second: list[_Chain]) -> Frozen | None:
        forms: dict[Hashable, set[Hashable]] = {}
        for chain in first + second:  # A layer that is used twice may be followed differently
            forms.setdefault(chain.call.key, set()).add(chain.key)
        again = {chain.key for chain in second}
        chains = {c.call.key: c for c in first if c.key in again and len(forms[c.call.key]) == 1}
        size = sum(chain.call.args[1].nbytes for chain in chains.values())
        return cls(chains) if 0 < size <= _MOST_BYTES else None

    def with_exact_start(self) -> Frozen:
        """The first layer keeps its precision. Rounding it makes ties for max pooling, most of all
        in a model that has learnt to threshold its input."""
        return Frozen(self.chains, next(iter(self.chains.values())))

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _WEIGHTED and (chain := self.chains.get(_Call(func, args, kwargs or {}).key)):
            device = args[0].device.type
            cast = torch.is_autocast_enabled(device) and chain is not self.exact
            layer = chain.layer(torch.get_autocast_dtype(device) if cast else args[1].dtype)
            with torch.autocast(device, enabled=False) if chain is self.exact else nullcontext():
                y = layer(args[0])
            if chain.absorbed:
                self.ahead[id(y)] = y, [call.func for call in chain.absorbed]
            return y
        if args and (done := self.ahead.get(id(args[0]))) and func is done[1][0]:
            del done[1][0]
            if not done[1]:
                del self.ahead[id(args[0])]
            return args[0]
        return super().__torch_function__(func, types, args, kwargs)
