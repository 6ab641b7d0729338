"""An attack's finished steps on one batch, kept so that a killed run can go on from them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from countermove.runtime.seeds import Seed, seeded
from countermove.store.journal import Journal


@dataclass
class Log:
    """What an attack spent and met."""

    defense_runs: int = 0
    gradients: int = 0
    flags: set[str] = field(default_factory=set)
    seconds: float = 0.0
    # The default attack's account of itself. For each tactic: why, its tries, and its gain.
    stages: dict[str, tuple[str, int, float]] = field(default_factory=dict)
    findings: dict[str, bool] = field(default_factory=dict)
    endings: set[str] = field(default_factory=set)

    def note_stage(self, name: str, why: str, tries: int, gain: float) -> None:
        why, tried, gained = self.stages.get(name, (why, 0, 0.0))
        self.stages[name] = why, tried + tries, gained + gain

    def add(self, other: Log, share: float = 1.0) -> None:
        """`share` is the part of all the inputs that `other` is about."""
        for name, (why, tries, gain) in other.stages.items():
            self.note_stage(name, why, tries, share * gain)
        for name, found in other.findings.items():
            self.findings[name] = found or self.findings.get(name, False)
        self.endings |= other.endings
        self.defense_runs += other.defense_runs
        self.gradients += other.gradients
        self.flags |= other.flags
        self.seconds += other.seconds

    def as_notes(self) -> dict[str, Any]:
        return vars(self) | {"flags": sorted(self.flags), "endings": sorted(self.endings)}

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> Log:
        return replace(cls(**notes), flags=set(notes["flags"]), endings=set(notes["endings"]))


@dataclass
class Diary:
    journal: Journal
    seed: Seed
    device: torch.device
    log: Log
    steps: int = 0

    def __post_init__(self) -> None:
        self.generator = self.seed.child("generator").generator()

    def step(self, work: Callable[[], Tensor]) -> Tensor:
        """The outcome of `work`, from the journal if an earlier try got that far."""
        self.steps += 1
        journal, seed = self.journal.at("step", self.steps), self.seed.child("step", self.steps)
        if page := journal.read(self.device):
            outcome = page.tensors["outcome"]
            self.log.add(Log.from_notes(page.notes))
        else:
            began, before = time.perf_counter(), self.log.gradients
            with seeded(seed):
                outcome = work()
            spent = Log(0, self.log.gradients - before, self.log.flags, time.perf_counter() - began)
            journal.write({"outcome": outcome}, **spent.as_notes())
        # What follows must not depend on whether the work drew its numbers or was skipped.
        self.generator.manual_seed(seed.child("generator").value)
        return outcome
