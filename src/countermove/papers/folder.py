"""A folder of reproductions. It holds one scale and seed, and one set of settings a name."""

import csv
import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from countermove.errors import InputError
from countermove.papers.reproduction import Findings, Row
from countermove.store.files import write_whole, writing
from countermove.store.folders import locked, read_manifest
from countermove.store.run import check_unclaimed
from countermove.workers.task import FINISHED

Values = dict[str, Any]
WORK = "work"
_FORMAT, _MANIFEST, _SUFFIXES = 1, "reproduce.json", (".csv", ".png", ".md")


class _Manifest(BaseModel):
    format: int = _FORMAT
    run: Values  # The scale, the seed and countermove's version
    settings: dict[str, Values]  # For each reproduction that has begun


@contextmanager
def claimed(folder: Path, run: Values, settings: Mapping[str, Values]) -> Iterator[None]:
    """Hold the folder for these reproductions, or refuse if they would touch other work."""
    with locked(folder):
        _claim(folder, run, settings)
        yield


def _claim(folder: Path, run: Values, settings: Mapping[str, Values]) -> None:
    check_unclaimed(folder)
    manifest = read_manifest(folder / _MANIFEST, _Manifest)
    if manifest is None and (folder / WORK).exists():
        raise InputError(f"{folder / WORK} was not made by countermove. Choose a new folder.")
    if manifest is None or not _holds_work(folder, manifest):
        manifest = _Manifest(run=run, settings={})
    _refuse_changes(folder, manifest.run, run)
    for name, values in settings.items():
        if name in manifest.settings:
            _refuse_changes(folder, manifest.settings[name], values, f"{name}'s ")
        elif foreign := files_of(folder, name):
            raise InputError(f"{foreign[0]} is not from this run. Choose a new folder.")
    manifest.settings.update(settings)
    write_whole(folder / _MANIFEST, manifest.model_dump_json(indent=1).encode())


def files_of(folder: Path, name: str) -> list[Path]:
    return [path for suffix in _SUFFIXES if (path := folder / (name + suffix)).exists()]


def write(folder: Path, name: str, findings: Findings) -> None:
    if findings.plot is not None:
        with writing(folder / f"{name}.png") as file:
            findings.plot.savefig(file, format="png")
    if findings.table is not None:
        write_whole(folder / f"{name}.md", (findings.table.markdown() + "\n").encode())
    text = io.StringIO()
    writer = csv.DictWriter(text, list(findings.rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(findings.rows)
    write_whole(folder / f"{name}.csv", text.getvalue().encode())  # Last: it marks the end


def move(name: str, made: Path, folder: Path) -> None:
    """Bring in the files that a task made, and drop its folder."""
    for path in reversed(files_of(made, name)):  # The CSV last
        write_whole(folder / path.name, path.read_bytes())
    (made / FINISHED).unlink()
    shutil.rmtree(made)


def finished(folder: Path, name: str) -> bool:
    return (folder / f"{name}.csv").exists()


def read_rows(folder: Path, name: str) -> list[Row]:
    path = folder / f"{name}.csv"
    try:
        rows = csv.DictReader(io.StringIO(path.read_text("utf-8")))
        return [{column: _cell(text) for column, text in row.items()} for row in rows]
    except OSError, ValueError, TypeError, csv.Error:
        raise InputError(f"{path} is damaged. Delete it, and it will be made again.") from None


def _cell(text: str) -> str | int | float:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return text


def _holds_work(folder: Path, manifest: _Manifest) -> bool:
    kept = any(path.is_file() for path in (folder / WORK).rglob("[!.]*"))
    return kept or any(files_of(folder, name) for name in manifest.settings)


def _refuse_changes(folder: Path, held: Values, wanted: Values, whose: str = "") -> None:
    for name in held | wanted:
        if held.get(name) != wanted.get(name):
            raise InputError(
                f"{folder} holds different work: {whose}{name} is {held.get(name)} there, "
                f"not {wanted.get(name)}. Choose a new folder."
            )
