"""MNIST-M (Ganin et al., 2016). It has no stable address, so it is read from the data folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from countermove.data.array_files import open_inputs, read_y
from countermove.data.arrays import check_classes, read_inputs, read_labels
from countermove.data.images import ImageFiles
from countermove.data.sets import Split, check_split, home
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.store.files import writing


def places(split: str) -> tuple[str, str]:
    """Where a split may be: in one file, or in its publisher's list beside a folder of images."""
    return f"mnist-m-{split}.npz", f"mnist_m/mnist_m_{split}_labels.txt"


def mnist_m(split: Split) -> Labelled:
    """Images of shape (3, 28, 28). The release's 32×32 lose their margin, to match MNIST."""
    check_split(split)
    for place in places(split):
        if (home() / place).exists():
            return read_split(home() / place)
    raise InputError(
        f"{home()} has no {split} split of MNIST-M. Bring in its publisher's folder with "
        "'countermove data import FOLDER', or make your own with 'countermove data mnist-m'."
    )


def read_split(path: Path) -> Labelled:
    x, y = _from_arrays(path) if path.suffix == ".npz" else _from_list(path)
    if x.shape[1:] not in ((3, 28, 28), (3, 32, 32)):
        raise InputError(f"{path} must hold colour images of 28×28 or 32×32 pixels.")
    check_classes(y, f"The label in {path}", 10)
    margin = (x.shape[2] - 28) // 2
    return x[:, :, margin : margin + 28, margin : margin + 28].contiguous(), y


def write_images(path: Path, x: Tensor, y: Tensor) -> None:
    """An .npz file with `x` as 8-bit NHWC, and `y`."""
    with writing(path) as file:
        np.savez(file, x=(255 * x).round().byte().permute(0, 2, 3, 1).numpy(), y=y.numpy())


def _from_arrays(path: Path) -> Labelled:
    with TemporaryDirectory() as scratch:
        stored = open_inputs(path, Path(scratch))
        x = read_inputs(stored[torch.arange(len(stored))], f"x in {path}", (0, 1))
    return x.movedim(-1, 1), read_labels(read_y(path), f"y in {path}", len(x))


def _from_list(path: Path) -> Labelled:
    try:
        lines = [line.split() for line in path.read_text("utf-8").splitlines() if line.strip()]
        names, labels = zip(*((name, int(label)) for name, label in lines), strict=True)
    except OSError, ValueError:
        raise InputError(f"Each line of {path} must be an image's name and its digit.") from None
    images = ImageFiles(path.with_name(path.stem.removesuffix("_labels")), list(names))
    return images[torch.arange(len(images))], torch.tensor(labels)
