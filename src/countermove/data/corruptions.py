"""CIFAR-10-C (Hendrycks and Dietterich, 2019): CIFAR-10's test images, corrupted."""

import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from countermove.data import sets
from countermove.data.array_files import open_inputs
from countermove.data.generators import check_severity, fog
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.store.files import writing

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur"),
    *("motion_blur", "zoom_blur", "snow", "frost", "fog", "brightness", "contrast"),
    *("elastic_transform", "pixelate", "jpeg_compression"),
    # The benchmark's mean is over the 15 above. The release holds these for validation.
    *("speckle_noise", "gaussian_blur", "spatter", "saturate"),
)
FOLDER, ARCHIVE = "CIFAR-10-C", "CIFAR-10-C.tar"


def cifar10c(
    corruption: str, severity: int | None = None, split: sets.Split | None = None
) -> Labelled:
    """The release's 10,000 images at one severity from 1 to 5, or with `None` at all five.

    `split` keeps the first 80% of the pictures ("train") or the rest ("test").
    """
    if corruption not in CORRUPTIONS:
        raise InputError(f"There is no corruption {corruption!r}. Choose from {CORRUPTIONS}.")
    _check(severity, split)
    labels, images = read_array(_unpacked("labels")), read_array(_unpacked(corruption))
    if len(images) != len(labels):
        raise InputError(f"{corruption}.npy has {len(images)} images, for {len(labels)} labels.")
    blocks = images.reshape(5, -1, 32, 32, 3)

    def at(level: int) -> Tensor:
        return torch.tensor(blocks[level - 1]).permute(0, 3, 1, 2).contiguous() / 255

    return _chosen(at, torch.tensor(labels[: blocks.shape[1]]).long(), severity, split)


def cifar10_fog(severity: int | None = None, split: sets.Split | None = None) -> Labelled:
    """Like `cifar10c("fog")`, but regenerated from CIFAR-10: the same recipe, with other noise."""
    _check(severity, split)
    x, y = sets.cifar10("test")
    return _chosen(lambda level: fog(x, level), y, severity, split)


def read_array(path: Path) -> np.ndarray[Any, Any]:
    """One file of the release, left on disk. It must hold five blocks."""
    array = open_inputs(path, path.parent).mapped()
    if len(array) % 5:
        fits = False
    elif path.stem == "labels":
        fits = array.ndim == 1 and bool((array.reshape(5, -1) == array[: len(array) // 5]).all())
    else:
        fits = array.shape[1:] == (32, 32, 3) and array.dtype == np.uint8
    if not fits:
        raise InputError(f"{path} is not laid out as CIFAR-10-C is. Delete it to get it again.")
    return array


def _check(severity: int | None, split: str | None) -> None:
    if severity is not None:
        check_severity(severity)
    if split is not None:
        sets.check_split(split)


def _chosen(
    at: Callable[[int], Tensor], y: Tensor, severity: int | None, split: str | None
) -> Labelled:
    cut = len(y) * 4 // 5  # By picture, so that none is on both sides
    kept = {None: slice(None), "train": slice(cut), "test": slice(cut, None)}[split]
    y = y[kept]
    if severity is not None:
        return at(int(severity))[kept], y
    # Each fifth of the rows holds every picture once, so the first N are a fair sample.
    x, pictures = torch.empty(5, len(y), 3, 32, 32), torch.arange(len(y))
    for level in range(5):
        x[(level - pictures) % 5, pictures] = at(level + 1)[kept]
    return x.flatten(0, 1), y.repeat(5)


def _unpacked(name: str) -> Path:
    """One file, taken from the archive when it is first needed."""
    member = f"{FOLDER}/{name}.npy"
    if not (path := sets.home() / member).exists():
        with tarfile.open(sets.fetch(sets.CIFAR_C_URL, sets.home() / ARCHIVE)) as archive:
            found = (item for item in archive if Path(item.name).name == path.name)
            if (packed := next(map(archive.extractfile, found), None)) is None:
                raise InputError(f"{archive.name!s} holds no {member}.")
            with writing(path) as file:
                shutil.copyfileobj(packed, file)
    return path
