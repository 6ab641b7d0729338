"""What a reproduction is, what it is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from matplotlib.figure import Figure

from countermove.report.tables import Table
from countermove.runtime.seeds import Seed
from countermove.settings import Settings
from countermove.store.fingerprint import fingerprint
from countermove.store.journal import Journal
from countermove.workers import Task

Scale = Literal["smoke", "laptop", "paper"]
Row = dict[str, str | int | float]


@dataclass(frozen=True)
class Findings:
    rows: list[Row]  # NAME.csv. Every row has the same keys
    plot: Figure | None = None  # NAME.png
    table: Table | None = None  # NAME.md


@dataclass(frozen=True)
class Job:
    """The same for every reproduction in a folder, so that they share what they have in common."""

    seed: Seed
    device: torch.device
    work: Path

    def folder(self, label: str, *key: object) -> Path:
        """Where to keep a piece of work, such as a model. `key` is all that it depends on."""
        return self.work / f"{label}-{fingerprint(key)[:12]}"

    def once(self, measure: Callable[[], list[Row]], label: str, *key: object) -> list[Row]:
        """The rows that `measure` gives, or gave to an earlier run with this label and key."""
        journal = Journal(self.folder(label, *key))
        page = journal.read(self.device) or journal.write({}, rows=measure())
        return list(page.notes["rows"])


@dataclass(frozen=True)
class Reproduction[S: Settings]:
    name: str
    about: str  # One line, for --list
    run: Callable[[S, Job], Findings]  # It isn't told the scale: scales differ in settings only
    scales: Mapping[Scale, S]
    costs: Mapping[Scale, str] = field(default_factory=dict)  # Said before any work starts
    tasks: Callable[[S, Job], list[Task]] | None = None  # Done first, each in job.work / its name


def unscaled[S: Settings](smoke: S, published: S) -> dict[Scale, S]:
    """The scales of an experiment that a laptop runs at its published size."""
    return {"smoke": smoke, "laptop": published, "paper": published}
