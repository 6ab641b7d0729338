"""Channels-last memory for images, in which convolutions need no reordering."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class ChannelsLast(TorchFunctionMode):
    """Convolve in channels-last, also inside functions whose weights we can't reach."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and args and args[0].ndim == 4:
            args = (args[0].to(memory_format=torch.channels_last), *args[1:])
        elif func is F.group_norm and not args[0].requires_grad:
            args = (args[0].contiguous(), *args[1:])  # Or its backward pass crashes the process
        elif func is Tensor.view and not args[0].is_contiguous():
            func = Tensor.reshape  # The usual x.view(len(x), -1) fails in this layout
        return func(*args, **(kwargs or {}))
