"""A piece of work that fills one folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from countermove.runtime.device import plain_autograd
from countermove.runtime.seeds import Seed, seeded
from countermove.store.files import write_whole

FINISHED = ".finished"


@dataclass(frozen=True)
class Task:
    """`work(folder, device, *folders_of_needs)` must pickle, and resume if it was cut short."""

    name: str  # Of its folder: a label, and a fingerprint of all that the work depends on
    work: Callable[..., object]
    needs: Sequence["Task"] = ()


def gathered(tasks: Iterable[Task]) -> dict[str, Task]:
    """The tasks and all that they need, once each and in order, each after its needs."""
    found: dict[str, Task] = {}

    def add(task: Task) -> None:
        if task.name not in found:
            for need in task.needs:
                add(need)
            found[task.name] = task

    for task in tasks:
        add(task)
    return found


def is_finished(folder: Path) -> bool:
    return (folder / FINISHED).exists()


def perform(work: Callable[..., object], folder: Path, device: torch.device, *needs: Path) -> None:
    """Do the work from the same random state, whatever this process did before."""
    folder.mkdir(parents=True, exist_ok=True)
    with seeded(Seed(0).child(folder.name)), plain_autograd():
        work(folder, device, *needs)
    write_whole(folder / FINISHED, b"")
