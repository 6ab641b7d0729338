"""A defense's state as JSON and tensors, without pickle.

Reading imports nothing and calls nothing that a file names. It builds only containers, tensors,
and those classes and functions that a state made by this very defense also holds.
"""

from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.copies import captured_by

Node = Any  # A JSON value. A list is [kind, ...], and ["ref", n] stands for entry n of `nodes`

_ALWAYS = dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque, int, float, torch.Size


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


@dataclass
class Writer:
    nodes: list[Node] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    named: dict[str, Any] = field(default_factory=dict)  # Every class and function that it met
    _seen: dict[int, tuple[int, Any]] = field(default_factory=dict)

    def write(self, value: Any) -> Node:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = len(self.nodes), value
            self.nodes.append(None)
            self.nodes[self._seen[id(value)][0]] = self._node(value)
        return ["ref", self._seen[id(value)][0]]

    def _known(self, thing: Any, name: str | None = None) -> str:
        self.named[name := name or _name(thing)] = thing
        return name

    def _tensor(self, value: Tensor) -> str:
        key = str(len(self.tensors))
        self.tensors[key] = value.detach().to(
            "cpu", memory_format=torch.contiguous_format, copy=True
        )
        return key

    def _node(self, value: Any) -> Node:
        write = self.write
        kind: Any = type(value)
        match value:
            case Tensor():
                is_weight = isinstance(value, nn.Parameter)
                place = value.device.type != "cpu"
                return ["tensor", self._tensor(value), is_weight, value.requires_grad, place]
            case np.ndarray() | np.generic():
                return [
                    "array",
                    self._tensor(torch.tensor(np.array(value))),
                    kind is not np.ndarray,
                ]
            case torch.Generator():
                return ["generator", self._tensor(value.get_state()), value.device.type != "cpu"]
            case torch.dtype() | torch.device():
                return ["constant", self._known(value, str(value).partition(":")[0])]
            case type() | BuiltinFunctionType():
                return ["constant", self._known(value)]
            case FunctionType():
                name = self._known(value, f"{_name(value)}:{value.__code__.co_freevars}")
                return ["function", name, write(captured_by(value)), write(value.__defaults__)]
            case MethodType():
                return ["method", write(value.__func__), write(value.__self__)]
            case partial():
                return ["partial", write(value.func), write(value.args), write(value.keywords)]
            case dict():
                pairs = [[write(key), write(item)] for key, item in value.items()]
                factory = write(getattr(value, "default_factory", None))
                return ["mapping", self._known(kind), pairs, factory]
            case list() | tuple() | set() | frozenset() | deque():
                limit = getattr(value, "maxlen", None)
                return ["items", self._known(kind), list(map(write, value)), limit]
        if kind.__new__ is not object.__new__ or not hasattr(value, "__dict__"):
            raise InputError(
                f"The state holds a {kind.__name__}, which can't be saved. Keep to tensors, "
                "arrays, numbers, containers, modules, optimisers and plain objects."
            )
        attributes = value.__getstate__() or {}  # The same that deepcopy would take
        return ["object", self._known(kind), write(attributes)]


@dataclass
class Reader:
    nodes: list[Node]
    tensors: dict[str, Tensor]
    named: dict[str, Any]  # What a `Writer` met in a state that can be trusted
    device: torch.device
    _made: dict[int, Any] = field(default_factory=dict)

    def read(self, node: Node) -> Any:
        if not isinstance(node, list):
            return node
        index = node[1]
        if index not in self._made:
            self._made[index] = self._build(index, *self.nodes[index])
        return self._made[index]

    def _known(self, name: str) -> Any:
        known = {_name(kind): kind for kind in _ALWAYS} | self.named
        if name not in known:
            raise InputError(f"The state holds {name}, which this defense's first state doesn't.")
        return known[name]

    def _build(self, index: int, kind: str, first: Any, *rest: Any) -> Any:
        """What can be part of a cycle is registered before its parts are read."""
        read, made = self.read, self._made
        entry: list[Any] = [kind, *rest]
        match entry:
            case "tensor", is_weight, requires_grad, on_device:
                tensor = self.tensors[first].to(self.device if on_device else "cpu", copy=True)
                return (nn.Parameter(tensor, False) if is_weight else tensor).requires_grad_(
                    requires_grad
                )
            case "array", is_scalar:
                array = self.tensors[first].numpy().copy()
                return array[()] if is_scalar else array
            case "generator", on_device:
                generator = torch.Generator(self.device if on_device else "cpu")
                return generator.set_state(self.tensors[first].clone())
            case ("constant",):
                return self._known(first)
            case "function", captured, defaults:
                old = self._known(first)
                cells = tuple(CellType() for _ in old.__code__.co_freevars)
                new = made[index] = FunctionType(old.__code__, old.__globals__, closure=cells)
                new.__defaults__, new.__kwdefaults__ = read(defaults), old.__kwdefaults__
                for cell, value in zip(cells, read(captured), strict=True):
                    cell.cell_contents = value
                return new
            case "method", owner:
                return MethodType(read(first), read(owner))
            case "partial", args, keywords:
                return partial(read(first), *read(args), **read(keywords))
            case "mapping", pairs, factory:
                maker = self._known(first)
                mapping = made[index] = maker() if maker in _ALWAYS else maker.__new__(maker)
                if isinstance(mapping, defaultdict):
                    mapping.default_factory = read(factory)
                for key, item in pairs:
                    mapping[read(key)] = read(item)
                return mapping
            case "items", items, limit:
                return self._filled(index, self._known(first), items, limit)
            case "object", attributes:
                thing = made[index] = object.__new__(self._known(first))
                restore = getattr(thing, "__setstate__", None) or vars(thing).update
                restore(read(attributes))
                return thing
        raise InputError(f"The state holds an entry of an unknown kind, {kind!r}.")

    def _filled(self, index: int, kind: Any, items: list[Node], limit: int | None) -> Any:
        if kind in (list, deque):
            growing = self._made[index] = deque(maxlen=limit) if kind is deque else []
            growing.extend(map(self.read, items))
            return growing
        values = list(map(self.read, items))
        return kind(values) if kind in _ALWAYS else tuple.__new__(kind, values)
