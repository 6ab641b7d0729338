"""Small networks for 28×28 grey digits. They come untrained."""

from torch import nn


def digit_net() -> nn.Sequential:
    """Two 5×5 convolutions, each with BatchNorm and max pooling, then two linear layers."""
    return _with_head(
        *(nn.Conv2d(1, 16, 5, bias=False), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU()),
    )


def small_digit_net() -> nn.Sequential:
    """The same weights' shapes, with strides in place of pooling, so that it trains faster."""
    return _with_head(
        *(nn.Conv2d(1, 16, 5, 2, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, 2, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
    )


def _with_head(*layers: nn.Module) -> nn.Sequential:
    model = nn.Sequential()
    model.features = nn.Sequential(*layers, nn.Flatten())
    model.head = nn.Sequential(nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 10))
    return model
