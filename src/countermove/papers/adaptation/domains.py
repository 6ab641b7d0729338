"""The paper's four domains, at each scale's stand-in for them."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

import torch.nn.functional as F

from countermove import data
from countermove.data.sets import NAMED, Split, home
from countermove.runtime.predictor import Labelled
from countermove.settings import Settings

Name = Literal["MNIST", "MNIST-M", "CIFAR-10", "fog"]
# The publishers' files; those, but with fog made anew; or the shipped digits in each one's shape.
Origin = Literal["release", "regenerated", "shipped"]


class Domain(Settings):
    name: Name
    origin: Origin
    channels: int = 3
    severity: int | None = None  # Of fog. None is all five

    @property
    def title(self) -> str:
        if self.name != "fog":
            return self.name
        return "CIFAR-10-C fog" if self.origin == "release" else "regenerated fog"

    def rows(self, split: Split, start: int = 0, stop: int | None = None) -> Labelled:
        x, y = _read(self.name, self.origin, self.severity, split, home())
        return x[start:stop].expand(-1, self.channels, -1, -1), y[start:stop]

    def require(self) -> None:
        """Download it, or refuse, before any long work and before workers race to."""
        _require(self.name, self.origin, home())


@cache
def _require(name: Name, origin: Origin, folder: Path) -> None:
    if name == "fog" and origin == "regenerated":
        name = "CIFAR-10"
    _read(name, origin, None, "test", folder)
    if name in ("MNIST", "MNIST-M"):  # The others come in one archive
        _read(name, origin, None, "train", folder)


@lru_cache(maxsize=4)
def _read(name: Name, origin: Origin, severity: int | None, split: Split, folder: Path) -> Labelled:
    if origin == "shipped":
        return _stand_in(name, severity, split)
    if name != "fog":
        return {"MNIST": data.mnist, "MNIST-M": data.mnist_m, "CIFAR-10": data.cifar10}[name](split)
    if origin == "regenerated":
        return data.cifar10_fog(severity, split)
    return data.cifar10c("fog", severity, split)


def _stand_in(name: Name, severity: int | None, split: Split) -> Labelled:
    x, y = (part[:128] for part in NAMED["digits"](split))
    x = x if name in ("MNIST", "MNIST-M") else F.pad(x, [2] * 4)
    return data.fog(x, severity or 3) if name in ("MNIST-M", "fog") else x, y
