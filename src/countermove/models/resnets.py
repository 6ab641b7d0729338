"""ResNets for 32×32 colour images in [0, 1]. They come untrained."""

import torch.nn.functional as F
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.models.normalised import Centred

_FOUR_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}  # Blocks in each, by depth


class PreActResNet(nn.Module):
    """He et al. (2016), "Identity mappings". `encoder` ends where the last stage begins.

    Depths 18 and 34 have four stages from 64 channels, and depths 6n + 2 three stages from 16.
    `width` multiplies the channels. With `groups`, GroupNorm takes BatchNorm's place.
    """

    def __init__(
        self, depth: int = 18, width: int = 1, classes: int = 10, groups: int | None = None
    ) -> None:
        super().__init__()
        self.groups, self.projects = groups, depth in _FOUR_STAGES
        if not (self.projects or (depth >= 8 and depth % 6 == 2)):
            raise InputError(f"depth={depth} must be 18, 34, or 6n + 2 such as 8, 20 or 26.")
        self.blocks = _FOUR_STAGES.get(depth, ((depth - 2) // 6,) * 3)
        stem = 64 if self.projects else 16
        self.channels = [stem, *(stem * width * 2**i for i in range(len(self.blocks)))]
        stages = map(self._stage, range(len(self.blocks) - 1))
        self.encoder = nn.Sequential(Centred(), _convolution(3, stem), *stages)
        self.head = self.new_head(classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))  # type: ignore[no-any-return]

    def new_head(self, outputs: int) -> nn.Sequential:
        """A fresh last stage, pooling and linear layer, to read the encoder's output."""
        channels = self.channels[-1]
        return nn.Sequential(
            self._stage(len(self.blocks) - 1),
            *_activation(channels, self.groups),
            *_pooled_scores(channels, outputs),
        )

    def domain_head(self) -> nn.Sequential:
        """DANN's convolutional critic: one logit from the encoder's output."""
        return self.new_head(1)

    def _stage(self, index: int) -> nn.Sequential:
        before, after = self.channels[index : index + 2]
        shapes = [(before, 2 if index else 1)] + [(after, 1)] * (self.blocks[index] - 1)
        return nn.Sequential(
            *(_PreActBlock(c, after, stride, self.groups, self.projects) for c, stride in shapes)
        )


class TwoHeadedResNet(PreActResNet):
    """TTT's network (Sun et al., 2020). Called, it gives the classes."""

    def __init__(
        self, depth: int = 26, width: int = 1, classes: int = 10, groups: int | None = 8
    ) -> None:
        super().__init__(depth, width, classes, groups)
        self.rotation_head = self.new_head(4)

    def rotation_logits(self, x: Tensor) -> Tensor:
        return self.rotation_head(self.encoder(x))  # type: ignore[no-any-return]


class _PreActBlock(nn.Module):
    def __init__(
        self, before: int, after: int, stride: int, groups: int | None, projects: bool
    ) -> None:
        super().__init__()
        self.stride, self.added = stride, after - before
        self.activation = nn.Sequential(*_activation(before, groups))
        self.residual = nn.Sequential(
            _convolution(before, after, stride),
            *_activation(after, groups),
            _convolution(after, after),
        )
        needed = projects and self.added > 0
        self.projection = _convolution(before, after, stride, kernel=1) if needed else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activation(x)
        if self.projection is not None:
            x = self.projection(active)
        elif self.added:  # A shortcut without weights: average, and add empty channels
            x = F.pad(F.avg_pool2d(x, self.stride, ceil_mode=True), (0, 0, 0, 0, 0, self.added))
        return x + self.residual(active)  # type: ignore[no-any-return]


def resnet18(classes: int = 10) -> nn.Sequential:
    """He et al. (2016), "Deep residual learning", with the 3×3 stem that is usual on CIFAR."""
    channels = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(
        *(Centred(), _convolution(3, 64), *_activation(64, None)),
        *map(_Block, channels, channels[1:], strict=False),
        *_pooled_scores(512, classes),
    )


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.residual = nn.Sequential(
            *(_convolution(before, after, stride), *_activation(after, None)),
            *(_convolution(after, after), nn.BatchNorm2d(after)),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([_convolution(before, after, stride, 1), nn.BatchNorm2d(after)])

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.shortcut(x) + self.residual(x))


def _convolution(before: int, after: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


def _activation(channels: int, groups: int | None) -> tuple[nn.Module, nn.Module]:
    norm = nn.BatchNorm2d(channels) if groups is None else nn.GroupNorm(groups, channels)
    return norm, nn.ReLU(inplace=True)


def _pooled_scores(channels: int, outputs: int) -> tuple[nn.Module, ...]:
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, outputs)
