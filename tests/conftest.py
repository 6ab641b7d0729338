import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import countermove as cm
from countermove.cli import app

torch.set_num_threads(1)  # Tiny tensors gain nothing from more, and sums keep one order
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


NETS = """
from torch import nn

def net():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 10)),
    )

def table():
    return nn.Linear(20, 5)

def scaled(model, x, source, by=1.0):
    print("adapting")
    return lambda batch: by * model(batch)
"""
NET = "--model", "nets.py:net", "--weights", "net.pt"


@pytest.fixture
def project(tmp_path, monkeypatch, net, test):
    """A user's working folder: code, a checkpoint and test data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "nets.py").write_text(NETS)
    torch.save(net.state_dict(), "net.pt")
    np.savez("test.npz", x=test[0].numpy(), y=test[1].numpy())
    yield tmp_path
    sys.modules.pop("nets", None)


def command(*words, status=0):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def figures(*words):
    """The JSON that a quick `countermove evaluate` prints."""
    return json.loads(command("evaluate", "--attacks", "pgd", "--json", *words).stdout)


def refusal(*words):
    done = command(*words, status=2)
    assert not done.stdout
    return done.stderr


def write_images(folder, x, y, name=str, change=lambda image: image, suffix="png"):
    for row, (image, label) in enumerate(zip(x, y.tolist(), strict=True)):
        path = Path(folder, name(label), f"{row:03}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        change(Image.fromarray((255 * image[0]).round().byte().numpy())).save(path)
