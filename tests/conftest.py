import pytest
import torch
from hypothesis import settings
from torch import nn

import countermove as cm

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def source():
    x, y = cm.data.digits()
    return x[1000:], y[1000:]


@pytest.fixture(scope="session")
def test():
    x, y = cm.data.digits()
    return x[:96], y[:96]


@pytest.fixture(scope="session")
def net(source):
    """A small trained digit classifier with BatchNorm."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 10)),
    )
    return cm.defenses.Retrain(steps=300, lr=0.01, bf16=False)(model, source[0], source)


class Linear:
    """A linear classifier on Gaussian clusters, whose worst case has a closed form."""

    def __init__(self, classes=5, features=20, count=200, seed=0):
        generator = torch.Generator().manual_seed(seed)
        centers = torch.randn(classes, features, generator=generator)
        self.y = torch.arange(count) % classes
        self.x = centers[self.y] + torch.randn(count, features, generator=generator)
        self.model = nn.Linear(features, classes).eval()
        self.model.load_state_dict({"weight": centers, "bias": -centers.square().sum(1) / 2})
        self.game = {"test": (self.x, self.y), "bounds": None}

    def worst_margin(self, eps, norm="linf", model=None):
        """The largest lead that any wrong class can get, for each input."""
        model = model or self.model
        logits, weight = model(self.x).detach(), model.weight.detach()
        dual = (weight - weight[self.y, None]).norm(p=1 if norm == "linf" else 2, dim=2)
        lead = logits - logits.gather(1, self.y[:, None]) + eps * dual
        return lead.scatter(1, self.y[:, None], -torch.inf).amax(1)

    def robust_accuracy(self, eps, norm="linf", model=None):
        return float((self.worst_margin(eps, norm, model) < 0).double().mean())


@pytest.fixture
def linear():
    return Linear()


def accuracy(model, x, y):
    return float((model(x).argmax(1) == y).double().mean())


def identity(model, x, source):
    return model


def unchanged(view):
    return view.x


def codes(result):
    return [flag.code for flag in result.flags]


def play(case, defense=None, **keywords):
    return cm.evaluate(case.model, defense, **case.game | {"eps": 0.6} | keywords)
