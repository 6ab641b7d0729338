"""Writing a file so that a reader finds all of it or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from countermove.errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name[:100]}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} was not written: {error}") from error


def sweep(folder: Path) -> None:
    """Remove what a killed writer left. Nothing else may be writing there."""
    for path in folder.glob(".*.[0-9]*.partial"):
        path.unlink()


def write_whole(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)
