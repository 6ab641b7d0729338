"""Data sets by name. MNIST and CIFAR-10 are downloaded once, and checked against their MD5."""

import gzip
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import pooch
import torch

from countermove.data.digits import digits
from countermove.errors import InputError
from countermove.progress import say
from countermove.runtime.predictor import Labelled

Split = Literal["train", "test"]

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
CIFAR_C_URL = "https://zenodo.org/records/2535967/files/"
MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    "cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530",
    "CIFAR-10-C.tar": "56bf5dcef84df0e2308c6dcbcbbd8499",
    # What the MNIST and CIFAR-10 archives unpack to
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    "data_batch_1.bin": "5dd7e06a14cb22eb9f671a540d1b7c25",
    "data_batch_2.bin": "5ea93a67294ea407fff1d09f752e9692",
    "data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
    "data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
    "data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
    "test_batch.bin": "803d5f7f4d78ea53de84dbe85f74fb6d",
}
CLASS_NAMES = {
    "cifar10": [
        "airplane",
        "automobile",
        "bird",
        "cat",
        "deer",
        "dog",
        "frog",
        "horse",
        "ship",
        "truck",
    ]
}


def mnist(split: Split) -> Labelled:
    """LeCun, Cortes and Burges."""
    check_split(split)

    def read(kind: str, header: int) -> torch.Tensor:
        name = f"{'train' if split == 'train' else 't10k'}-{kind}-ubyte"
        path = home() / "MNIST" / "raw" / name
        if path.exists():
            return _numbers(path.read_bytes()[header:])
        return _numbers(
            gzip.decompress(fetch(MNIST_URL, path.with_suffix(".gz")).read_bytes())[header:]
        )

    return _rows(read("images-idx3", 16), (1, 28, 28)) / 255, read("labels-idx1", 8).long()


def cifar10(split: Split) -> Labelled:
    """Krizhevsky, Nair and Hinton."""
    check_split(split)
    parts = (
        [f"data_batch_{number}" for number in range(1, 6)] if split == "train" else ["test_batch"]
    )
    names = [f"cifar-10-batches-bin/{part}.bin" for part in parts]
    if all((home() / name).exists() for name in names):
        files = {name: (home() / name).read_bytes() for name in names}
    else:
        with tarfile.open(fetch(CIFAR_URL, home() / "cifar-10-binary.tar.gz")) as archive:
            members = (member for member in archive if member.name in names)
            files = {m.name: file.read() for m in members if (file := archive.extractfile(m))}
    records = _rows(_numbers(b"".join(files[name] for name in names)), (3073,))
    return records[:, 1:].reshape(-1, 3, 32, 32) / 255, records[:, 0].long()


def _shipped(split: Split) -> Labelled:
    (x, y), rows = digits(), slice(1000, None) if split == "train" else slice(1000)
    return x[rows], y[rows]


NAMED: dict[str, Callable[[Split], Labelled]] = {
    "digits": _shipped,
    "mnist": mnist,
    "cifar10": cifar10,
}


def check_split(split: str) -> None:
    if split not in ("train", "test"):
        raise InputError(f"split={split!r} must be 'train' or 'test'.")


def home() -> Path:
    """The folder that holds the data sets."""
    return Path(os.environ.get("COUNTERMOVE_DATA") or pooch.os_cache("countermove")).expanduser()


def fetch(url: str, path: Path) -> Path:
    if not path.exists():
        say(f"Downloading {url}{path.name} to {path.parent}.")
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(
            pooch.retrieve(url + path.name, f"md5:{MD5[path.name]}", path.name, path.parent)
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{url}{path.name} could not be downloaded whole, and nothing was kept. Try again, or "
            f"set COUNTERMOVE_DATA to a folder that has the data. The cause: {error}"
        ) from error


def _numbers(data: bytes) -> torch.Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8))


def _rows(numbers: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    if len(numbers) % np.prod(shape):
        raise InputError(f"A data set's file in {home()} is cut short. Delete it to get it again.")
    return numbers.view(-1, *shape)
