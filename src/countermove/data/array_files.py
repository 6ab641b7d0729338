"""NumPy files, read a batch at a time and never through pickle."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from torch import Tensor

from countermove.data.arrays import as_tensor
from countermove.errors import InputError

_NAMES = {
    "x": ("x", "images", "inputs", "data", "x_test"),
    "y": ("y", "labels", "targets", "y_test"),
}


@dataclass(frozen=True)
class ArrayFile:
    path: Path  # An .npy file

    def mapped(self) -> np.ndarray[Any, Any]:
        return np.atleast_1d(np.load(self.path, mmap_mode="r"))  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.mapped())

    def __getitem__(self, rows: Tensor) -> Tensor:
        # Mapped anew each time, or every page once read would stay in this process's memory.
        return as_tensor(self.mapped()[rows.cpu().numpy()], "x")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{path} is not a NumPy file of plain arrays; pickled objects are never loaded. {error}"
        ) from error


def open_inputs(path: Path, scratch: Path) -> ArrayFile:
    """The array of an .npy file, or `x` of an .npz file, which is unpacked into `scratch`."""
    with _reading(path):
        file = ArrayFile(path)
        if path.suffix.lower() == ".npz":
            file = ArrayFile(scratch / "x.npy")
            with ZipFile(path) as archive:
                names = archive.namelist()
                member = names[0] if len(names) == 1 else _member(archive, "x", path)
                with archive.open(member) as packed, file.path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
        if not len(file):
            raise InputError(f"{path} holds no inputs.")
        return file


def read_y(path: Path) -> np.ndarray[Any, Any]:
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path} holds no labels. Save both: numpy.savez(file, x=x, y=y).")
    with (
        _reading(path),
        ZipFile(path) as archive,
        archive.open(_member(archive, "y", path)) as file,
    ):
        return np.lib.format.read_array(file)


def _member(archive: ZipFile, role: str, path: Path) -> str:
    members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    for name in _NAMES[role][: 1 if "x_train" in members else None]:
        if name in members:
            return members[name]
    raise InputError(f"{path} needs an array named {role}. It has: {', '.join(members)}.")
