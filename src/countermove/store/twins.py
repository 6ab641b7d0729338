"""Keeping a predictor without pickling it: its tensors, poured into another of the same make."""

from functools import partial
from itertools import chain
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from countermove.runtime.copies import Closure, captured_by, private_copy

_DEPTH = 4  # Of functions within functions


def tensors_in(value: Any, depth: int = _DEPTH) -> list[Tensor]:
    """The tensors of a module, or of those that a function has captured."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, nn.Module):
        return list(chain(value.parameters(), value.buffers()))
    parts = _parts(value) if depth else []
    return [tensor for part in parts for tensor in tensors_in(part, depth - 1)]


def twin_of(template: Any, tensors: list[Tensor]) -> Any:
    """A copy of `template` that holds `tensors`. Raises if they don't fit."""
    if isinstance(template, FunctionType):
        twin = private_copy(Closure(template), "the predictor").function
    else:
        twin = private_copy(template, "the predictor")
    mine = set(map(id, tensors_in(template)))
    with torch.no_grad():
        for place, tensor in zip(tensors_in(twin), tensors, strict=True):
            if id(place) in mine or place.shape != tensor.shape:
                raise ValueError("not of the same make")
            place.copy_(tensor)
    return twin


def _parts(value: Any) -> list[Any]:
    match value:
        case FunctionType():
            return captured_by(value)
        case MethodType():
            return [value.__self__]
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case list() | tuple():
            return list(value)
    return []
