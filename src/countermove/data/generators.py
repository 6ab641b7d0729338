"""Making shifted domains again: CIFAR-10-C's fog, and MNIST-M. Results are 8-bit, in [0, 1]."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from countermove.data.arrays import read_inputs, within_bounds
from countermove.data.images import Framing, ImageFiles, find_images
from countermove.errors import InputError
from countermove.progress import track
from countermove.runtime.seeds import Seed

# For each severity, the fog's strength and how fast its noise falls from one scale to the next
_FOG = {1: (0.2, 3.0), 2: (0.5, 3.0), 3: (0.75, 2.5), 4: (1.0, 2.0), 5: (1.5, 1.75)}


def fog(x: Any, severity: int, seed: int = 0) -> Tensor:
    """NCHW images in fog, by the recipe of Hendrycks and Dietterich (2019) for 32×32 pixels."""
    check_severity(severity)
    x, (strength, decay) = _images(x), _FOG[severity]
    count, _, height, width = x.shape
    generator = Seed(seed).child("fog", severity).generator()
    side = max(1 << (max(height, width) - 1).bit_length(), 2)
    field = plasma(count, side, decay, generator)[:, None, :height, :width]
    peak = x.amax((1, 2, 3), keepdim=True)
    foggy: Tensor = (x + strength * field).mul_(peak / (peak + strength))
    return foggy.clamp_(0, 1).mul_(255).floor_().div_(255)


def plasma(count: int, side: int, decay: float, generator: torch.Generator) -> Tensor:
    """Diamond-square fields that wrap around, each scaled to [0, 1]. `side` is a power of two."""
    field, amplitude = torch.zeros(count, 1, 1), 1.0

    def noisy_mean(four: Tensor) -> Tensor:
        return four / 4 + amplitude * (2 * torch.rand(four.shape, generator=generator) - 1)

    while field.shape[1] < side:  # Each round puts a point between every two
        across, down = field + field.roll(-1, 2), field + field.roll(-1, 1)
        centres = noisy_mean(across + across.roll(-1, 1))
        finer = torch.empty(count, 2 * field.shape[1], 2 * field.shape[2])
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = field, centres
        finer[:, ::2, 1::2] = noisy_mean(across + centres + centres.roll(1, 1))
        finer[:, 1::2, ::2] = noisy_mean(down + centres + centres.roll(1, 2))
        # The recipe's noise is w·U(−w, w) with w falling by `decay`, so it falls by the square.
        field, amplitude = finer, amplitude / decay**2
    field = field - field.amin((1, 2), keepdim=True)
    return field / field.amax((1, 2), keepdim=True)


def blend_with_photos(x: Any, photos: str | os.PathLike[str], seed: int = 0) -> Tensor:
    """MNIST-M's recipe (Ganin et al., 2016): the absolute difference between each NCHW image and
    a random patch of a photograph in the folder `photos`."""
    x, folder = _images(x), Path(photos).expanduser()
    count, _, height, width = x.shape
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    names = find_images(folder, Framing((height, width))).names  # Framed, so that sizes may differ
    generator = Seed(seed).child("photos").generator()
    choices = torch.randint(len(names), (count,), generator=generator)
    patches = torch.empty(count, 3, height, width)
    for choice in track(choices.unique().tolist(), "cutting photographs"):
        photo = ImageFiles(folder, [names[choice]])[torch.arange(1)][0]
        if photo.shape[1] < height or photo.shape[2] < width:
            raise InputError(f"{folder / names[choice]} is under {width}×{height}. Remove it.")
        windows = photo.unfold(1, height, 1).unfold(2, width, 1).permute(1, 2, 0, 3, 4)
        rows = (choices == choice).nonzero()[:, 0]
        top, left = (torch.randint(n, rows.shape, generator=generator) for n in windows.shape[:2])
        patches[rows] = windows[top, left]
    return patches.sub_(x).abs_().mul_(255).round_().div_(255)


def check_severity(severity: int) -> None:
    if severity not in _FOG:
        raise InputError(f"severity={severity!r} must be a whole number from 1 to 5.")


def _images(value: Any) -> Tensor:
    x = within_bounds(read_inputs(value, "x", (0, 1)), "x", (0, 1)).float()
    if x.ndim != 4 or x.shape[1] not in (1, 3):
        raise InputError(f"x must be grey or colour images in NCHW order, not {tuple(x.shape)}.")
    return x
