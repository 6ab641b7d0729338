"""One evaluation of a study, as a task that any machine can run."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from countermove.errors import InputError
from countermove.loading.code import afresh
from countermove.loading.evaluation import Keywords, attack_names, attacks_of, play
from countermove.loading.players import defense_of, model_of
from countermove.progress import silent
from countermove.store.files import sweep
from countermove.store.run import DifferentRun
from countermove.studies.inputs import pick_up
from countermove.studies.options import CellOptions
from countermove.workers import Task, carried


@dataclass(frozen=True)
class Cell:
    name: str  # Of its folder. It ends in a fingerprint of all that decides the result
    options: CellOptions
    keywords: Keywords  # For `cm.evaluate`, but for the data and the attacks
    data: dict[str, Path]  # Where "test", "source" and "fresh" are laid out
    home: Path  # The study file's folder
    digests: dict[Path, str]  # The user's files, as they were when the name was made
    places: dict[str, tuple[Path, str]]  # For each option that names a file: it, and what follows
    mentioned: list[Path]
    roots: list[Path]

    def task(self) -> Task:
        files = dict.fromkeys([*self.data.values(), *self.digests, *self.mentioned])
        return Task(self.name, self.run, files=list(files))

    def run(self, folder: Path, device: torch.device) -> None:
        (home := carried(self.home)).mkdir(parents=True, exist_ok=True)
        options = self._with_carried_paths()
        with afresh(home, specs_of(options), map(carried, self.roots)), silent():
            players = model_of(options)[0], defense_of(options)
            keywords = self.keywords | {"attacks": attacks_of(options), "device": device}
            keywords |= {role: pick_up(carried(path)) for role, path in self.data.items()}
            keywords |= {"command": self.options.command()}
            self._check_unedited()
            try:
                play(*players, folder, keywords)
            except DifferentRun:  # It was begun on another kind of device, or with another torch
                shutil.rmtree(folder)
                play(*players, folder, keywords)
        sweep(folder)

    def _with_carried_paths(self) -> CellOptions:
        """On another machine, the options must name the copies that were sent there."""
        moved = {text: f"{carried(path)}{rest}" for text, (path, rest) in self.places.items()}
        changes = {
            key: moved[text]
            for key in ("model", "weights", "defense")
            if (text := getattr(self.options, key)) in moved
        }
        attacks = tuple(moved.get(name, name) for name in attack_names(self.options))
        return self.options.model_copy(update=changes | {"attacks": attacks})

    def _check_unedited(self) -> None:
        for path, planned in self.digests.items():
            if digest(carried(path)) != planned:
                raise InputError(f"{path.name} has changed since the study began. Run it again.")


def specs_of(options: CellOptions) -> list[str | None]:
    return [options.model, options.defense, *attack_names(options)]


def digest(path: Path) -> str:
    if path.is_dir():
        files = (file for file in sorted(path.rglob("*")) if "__pycache__" not in file.parts)
        parts = [(file.relative_to(path).parts, digest(file)) for file in files if file.is_file()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
    status = path.stat()
    if status.st_size < 2**20:  # Two small edits can fall within one tick of the file's clock
        return _digest.__wrapped__(path)
    return _digest(path, status.st_ctime_ns, status.st_size)


@lru_cache
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
