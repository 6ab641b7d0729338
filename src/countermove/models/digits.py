"""A small network for 28×28 grey digits."""

from torch import nn


def digit_net() -> nn.Sequential:
    """Two 5×5 convolutions with BatchNorm, then two linear layers. Untrained."""
    model = nn.Sequential()
    model.features = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, bias=False), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
    )
    model.head = nn.Sequential(nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 10))
    return model
