"""Data sets, read once and laid out as files that every cell can open quickly, on any machine."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from countermove.grid import PIXEL_LEVELS
from countermove.runtime.predictor import Labelled
from countermove.store.files import write_whole


def lay_out(data: Labelled, path: Path) -> None:
    if not path.exists():
        x, y = data
        pixels = x.dtype == torch.float32 and all(
            (_levels(part) / PIXEL_LEVELS).equal(part) for part in x.split(4096)
        )
        stored = {"levels": torch.cat([*map(_levels, x.split(4096))])} if pixels else {"x": x}
        write_whole(path, save({name: t.contiguous() for name, t in (stored | {"y": y}).items()}))


def pick_up(path: Path) -> Labelled:
    stored = load_file(path)
    return stored["x"] if "x" in stored else stored["levels"] / PIXEL_LEVELS, stored["y"]


def _levels(x: torch.Tensor) -> torch.Tensor:
    return (PIXEL_LEVELS * x).round().byte()
