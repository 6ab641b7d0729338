"""Torch's fused attention and its hard sigmoid have no second derivative, which a gradient through
a defense's update needs. The same functions written out have one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


class _WrittenOut(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is not F.hardsigmoid:
            return func(*args, **(kwargs or {}))
        y = F.relu6(args[0] + 3) / 6
        return args[0].copy_(y) if (kwargs or {}).get("inplace") else y


@contextmanager
def twice_differentiable() -> Iterator[None]:
    with sdpa_kernel(SDPBackend.MATH), _WrittenOut():
        yield
