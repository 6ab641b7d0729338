"""A small network for 32×32 colour images. It comes untrained."""

from torch import nn

from countermove.models.normalised import Centred


def cifar_net(width: int = 32, classes: int = 10) -> nn.Sequential:
    """Five convolutions with BatchNorm, then two linear layers.

    The first convolution already halves the image, since on a CPU large activations cost more
    than arithmetic does.
    """

    def stage(before: int, after: int, kernel: int, stride: int) -> list[nn.Module]:
        convolution = nn.Conv2d(before, after, kernel, stride, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]

    model = nn.Sequential()
    model.features = nn.Sequential(
        Centred(),
        *stage(3, width, 4, 2),
        *stage(width, 2 * width, 3, 2),
        *stage(2 * width, 2 * width, 3, 1),
        *stage(2 * width, 4 * width, 3, 2),
        *stage(4 * width, 4 * width, 3, 1),
        nn.Flatten(),
    )
    model.head = nn.Sequential(nn.Linear(64 * width, 128), nn.ReLU(), nn.Linear(128, classes))
    return model
