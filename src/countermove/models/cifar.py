"""Small networks for 32×32 colour images. They come untrained."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from countermove.models.normalised import Centred

Norm = Callable[[int], nn.Module]


def cifar_net(width: int = 32, classes: int = 10) -> nn.Sequential:
    """Five convolutions with BatchNorm, then two linear layers.

    The first convolution already halves the image, since on a CPU large activations cost more
    than arithmetic does.
    """
    model = nn.Sequential()
    model.features = nn.Sequential(*_lower(width, nn.BatchNorm2d), *_upper(width, nn.BatchNorm2d))
    model.head = nn.Sequential(*_dense(width, classes))
    return model


class TwoHeadedCifarNet(nn.Module):
    """`cifar_net` for TTT: with GroupNorm, and two heads after the third convolution."""

    def __init__(self, width: int = 32, classes: int = 10, groups: int = 8) -> None:
        super().__init__()
        norm = partial(nn.GroupNorm, groups)
        self.encoder = nn.Sequential(*_lower(width, norm))
        self.head, self.rotation_head = (
            nn.Sequential(*_upper(width, norm), *_dense(width, outputs)) for outputs in (classes, 4)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))  # type: ignore[no-any-return]

    def rotation_logits(self, x: Tensor) -> Tensor:
        return self.rotation_head(self.encoder(x))  # type: ignore[no-any-return]


def _lower(width: int, norm: Norm) -> list[nn.Module]:
    return [
        Centred(),
        *_stage(3, width, 4, 2, norm),
        *_stage(width, 2 * width, 3, 2, norm),
        *_stage(2 * width, 2 * width, 3, 1, norm),
    ]


def _upper(width: int, norm: Norm) -> list[nn.Module]:
    return [
        *_stage(2 * width, 4 * width, 3, 2, norm),
        *_stage(4 * width, 4 * width, 3, 1, norm),
        nn.Flatten(),
    ]


def _dense(width: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(64 * width, 128), nn.ReLU(), nn.Linear(128, outputs)]


def _stage(before: int, after: int, kernel: int, stride: int, norm: Norm) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, kernel, stride, padding=1, bias=False)
    return [convolution, norm(after), nn.ReLU(inplace=True)]
