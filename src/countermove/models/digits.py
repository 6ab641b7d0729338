"""Networks for 28×28 digits. They come untrained."""

from torch import nn


def digit_net(channels: int = 1) -> nn.Sequential:
    """Two 5×5 convolutions, each with BatchNorm and max pooling, then two linear layers."""
    return _with_head(
        *(nn.Conv2d(channels, 16, 5, bias=False), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU()),
    )


def small_digit_net(channels: int = 1) -> nn.Sequential:
    """The same weights' shapes, with strides in place of pooling, so that it trains faster."""
    return _with_head(
        *(nn.Conv2d(channels, 16, 5, 2, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, 2, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
    )


def dann_digit_net(channels: int = 1) -> nn.Sequential:
    """The digit network of Ganin et al. (2016), with BatchNorm and dropout added.

    MNIST-M needs three channels.
    """
    model = nn.Sequential()
    model.features = nn.Sequential(
        *(nn.Conv2d(channels, 32, 5, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 48, 5, bias=False), nn.BatchNorm2d(48), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Dropout2d(0.2), nn.Flatten()),
    )
    model.head = nn.Sequential(
        *(nn.Linear(768, 100, bias=False), nn.BatchNorm1d(100), nn.ReLU(), nn.Dropout(0.2)),
        *(nn.Linear(100, 100, bias=False), nn.BatchNorm1d(100), nn.ReLU(), nn.Linear(100, 10)),
    )
    return model


def _with_head(*layers: nn.Module) -> nn.Sequential:
    model = nn.Sequential()
    model.features = nn.Sequential(*layers, nn.Flatten())
    model.head = nn.Sequential(nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 10))
    return model
