"""How much a piece of work costs, by count and not by the clock, so that a run repeats."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_CALL = 2000  # What any operation costs, in numbers written


class _Enough(BaseException):
    """Ends the work. A handler in the user's code won't catch it."""


class _Counting(TorchDispatchMode):
    def __init__(self, most: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.count, self.most = 0, most

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        first = output[0] if isinstance(output, tuple | list) and output else output
        written = isinstance(first, Tensor) and not func.is_view and "lazy" not in func.name()
        self.count += _CALL + (first.numel() if written else 0)
        if self.count > self.most:
            raise _Enough
        return output


class Spent(NamedTuple):
    numbers: float  # That were written
    seconds: float


def effort_of(work: Callable[[], object], most: float = inf) -> Spent:
    """Work that fails, or is stopped because its count has passed `most`, counts as `inf`."""
    counting = _Counting(most)
    with suppress(_Enough, Exception), counting:
        torch.zeros(0)  # The first counted operation pays for imports
        counting.count, began = 0, time.perf_counter()
        work()
        return Spent(counting.count, time.perf_counter() - began)
    return Spent(inf, 0)


class _Kept:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()


def bytes_held(work: Callable[[], object]) -> int:
    """The memory that a backward pass from the result of `work` would need."""
    alive = WeakSet[_Kept]()

    def keep(tensor: Tensor) -> _Kept:
        alive.add(kept := _Kept(tensor))
        return kept

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept.tensor):
        _result = work()
    return sum({kept.tensor.data_ptr(): kept.tensor.nbytes for kept in alive}.values())
