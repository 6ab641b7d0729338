"""A study's folder: its cells, and the files that sum them up."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from countermove.errors import InputError
from countermove.report.record import Figures
from countermove.store.files import sweep, write_whole
from countermove.store.folders import locked, read_manifest
from countermove.store.run import SUMMARY, TENSORS, check_unclaimed
from countermove.workers import Failure
from countermove.workers.task import FINISHED, is_finished

CELLS, SHEET, PAGE, INPUTS = "cells", "summary.csv", "summary.html", ".inputs"
_MANIFEST, _ERROR = "study.json", "error.txt"


class _Manifest(BaseModel):
    format: int = 1


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder for a study. If it is new, and no cell is begun, it is removed again."""
    new = not folder.exists()
    with locked(folder):
        check_unclaimed(folder)
        if read_manifest(folder / _MANIFEST, _Manifest) is None:
            for name in CELLS, SHEET, PAGE, INPUTS:
                if (folder / name).exists():
                    raise InputError(f"{folder / name} is not from a study. Choose a new folder.")
            write_whole(folder / _MANIFEST, _Manifest().model_dump_json().encode())
        sweep(folder)
        shutil.rmtree(folder / INPUTS, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(folder / INPUTS, ignore_errors=True)
            if new and {path.name for path in folder.glob("[!.]*")} == {_MANIFEST}:
                shutil.rmtree(folder, ignore_errors=True)


def figures_in(cell: Path) -> Figures | None:
    """Of a finished cell whose files are whole."""
    with suppress(OSError, ValueError, SafetensorError):
        if is_finished(cell):
            with safe_open(cell / TENSORS, "pt"):
                return Figures.model_validate_json((cell / SUMMARY).read_bytes())
    return None


def reopen(cell: Path) -> None:
    """Make a cell that has no figures ready to run. Its unfinished work is kept."""
    if is_finished(cell):  # So its files were damaged afterwards
        (cell / SUMMARY).unlink(missing_ok=True)
        (cell / FINISHED).unlink()
    (cell / _ERROR).unlink(missing_ok=True)


def record(cell: Path, failure: Failure) -> None:
    with suppress(InputError):  # A full disk may be the very failure
        text = failure.trace or failure.message
        write_whole(cell / _ERROR, text.encode(errors="backslashreplace"))
