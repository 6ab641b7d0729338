"""Private copies of other people's objects."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from countermove.errors import InputError


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` pass computed tensors, as a model keeps from `weight_norm` or a last call."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def private_copy[T](value: T, what: str) -> T:
    try:
        with _Detaching():
            return copy.deepcopy(value, _head_start(value))
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"Every run gets its own copy of {what}, and copy.deepcopy fails on it: {error}"
        ) from error


def _head_start(value: Any) -> dict[int, Any]:
    """Copies of what `deepcopy` spends its time on in a network: empty hook tables, buffers."""
    made: dict[int, Any] = {}
    for layer in value.modules() if isinstance(value, nn.Module) else ():
        for part in vars(layer).values():
            if type(part) in (OrderedDict, set) and not part:
                made[id(part)] = type(part)()
        for part in layer._buffers.values():
            if type(part) is Tensor and not (part.requires_grad or vars(part)):
                made[id(part)] = part.clone()
    return made


class Closure:
    """A function that `deepcopy` copies along with what it has captured."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Closure:
        return Closure(_copy_function(self.function, memo))


def captured_by(function: FunctionType) -> list[Any]:
    """The variables of enclosing functions that it uses; `None` for one not yet assigned."""
    return [
        None if cell == CellType() else cell.cell_contents for cell in function.__closure__ or ()
    ]


def _copy_function(old: FunctionType, memo: dict[int, Any]) -> FunctionType:
    if id(old) not in memo:
        cells = tuple(CellType() for _ in old.__closure__ or ())
        new = memo[id(old)] = FunctionType(old.__code__, old.__globals__, closure=cells)
        new.__defaults__ = copy.deepcopy(old.__defaults__, memo)
        new.__kwdefaults__ = old.__kwdefaults__
        for cell, value in zip(cells, captured_by(old), strict=True):
            copier = _copy_function if isinstance(value, FunctionType) else copy.deepcopy
            cell.cell_contents = copier(value, memo)
    return memo[id(old)]  # type: ignore[no-any-return]
