"""Input normalisation as part of the model, so that budgets stay in the units of the data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from countermove.errors import InputError


class Normalised(nn.Module):
    """`net((x - mean) / std)`, with one value for all channels or features, or one for each."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net = net
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1))
        if not (self.std > 0).all():
            raise InputError(f"std={std} must be positive.")

    def forward(self, x: Tensor) -> Any:
        if not {len(self.mean), len(self.std)} <= {1, x.shape[1]}:
            raise ValueError(
                f"its mean and std are for {max(len(self.mean), len(self.std))} channels"
            )
        shape = -1, *[1] * (x.ndim - 2)
        return self.net(((x - self.mean.view(shape)) / self.std.view(shape)).to(x.dtype))


class Centred(nn.Module):
    """From [0, 1] to [-1, 1], so that a convolution's zero padding is grey."""

    def forward(self, x: Tensor) -> Tensor:
        return 2 * x - 1
