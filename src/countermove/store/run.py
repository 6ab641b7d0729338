"""A run's folder. It belongs to one run, named by its settings and the content of its parts."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from countermove.errors import InputError
from countermove.store.files import write_whole
from countermove.store.folders import locked, read_manifest
from countermove.store.journal import Journal

SUMMARY, TENSORS, PAGE = "result.json", "adversarial.safetensors", "report.html"
_FORMAT, _MANIFEST, _WORK = 1, "run.json", "unfinished"

Key = dict[str, str]  # For each setting its value, and for each model or data set its fingerprint


class DifferentRun(InputError):
    pass


class _Manifest(BaseModel):
    format: int = _FORMAT
    seed: int
    # The key at the start, then as the run itself left it: a defense may keep a log in a global.
    keys: list[Key]


@dataclass(frozen=True)
class Run:
    folder: Path
    seed: int
    journal: Journal

    @property
    def begun(self) -> bool:
        return (self.folder / _WORK).exists()

    @property
    def finished(self) -> bool:
        return (self.folder / SUMMARY).exists()


@contextmanager
def open_run(folder: Path, key: Callable[[], Key], seed: int) -> Iterator[Run]:
    """Start this run in `folder`, or take it up where it stopped, with the seed that it had."""
    with locked(folder):
        manifest = _claim(folder, key(), seed)
        run = Run(folder, manifest.seed, Journal(folder / _WORK))
        idle = run.finished
        try:
            yield run
        finally:
            if not idle and (left := key()) not in manifest.keys:
                manifest.keys.append(left)
                _write(folder, manifest)
            if run.finished:
                shutil.rmtree(folder / _WORK, ignore_errors=True)


def check_unclaimed(folder: Path, reason: str = "") -> None:
    """Refuse a folder that holds any of a run's work."""
    if any((folder / name).exists() for name in (SUMMARY, TENSORS, PAGE, _WORK)):
        raise DifferentRun(f"{folder} holds a different run{reason}. Choose a new folder.")


def _claim(folder: Path, key: Key, seed: int) -> _Manifest:
    manifest = read_manifest(folder / _MANIFEST, _Manifest)
    # A key may have been written with more in it than now matters.
    if manifest is not None and any(key.items() <= old.items() for old in manifest.keys):
        return manifest
    changed = [name for name in key if manifest and manifest.keys[0].get(name) != key[name]]
    check_unclaimed(folder, f", which differs in: {', '.join(changed)}" if changed else "")
    manifest = _Manifest(seed=seed, keys=[key])
    _write(folder, manifest)
    return manifest


def _write(folder: Path, manifest: _Manifest) -> None:
    write_whole(folder / _MANIFEST, manifest.model_dump_json(indent=1).encode())
