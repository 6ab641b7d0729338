"""A piece of work that fills one folder."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from countermove.errors import InputError
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.seeds import Seed, seeded
from countermove.store.files import write_whole

FINISHED = ".finished"
RETRIES = 3  # Of a task whose worker dies. One that raises would only raise again

mirror: ContextVar[Path | None] = ContextVar("mirror", default=None)


@dataclass(frozen=True)
class Task:
    """`work(folder, device, *folders_of_needs)` must pickle, and resume if it was cut short."""

    name: str  # Of its folder: a label, and a fingerprint of all that the work depends on
    work: Callable[..., object]
    needs: Sequence[Task] = ()
    files: Sequence[Path] = ()  # Absolute. A cluster is sent these, and `carried` finds them


@dataclass(frozen=True)
class Failure:
    """Only text, since an exception may not survive the way back from a worker."""

    message: str
    trace: str = ""
    bad_input: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        bad_input = isinstance(error, InputError)
        message = str(error) if bad_input else f"{type(error).__name__}: {error}"
        return cls(message, "".join(traceback.format_exception(error)), bad_input)


def carried(path: Path) -> Path:
    """Where a running task finds one of its `files`, or a folder above one."""
    root = mirror.get()
    return path if root is None else root.joinpath(*path.parts[1:])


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


def perform(
    work: Callable[..., object], folder: Path, device: Device, *needs: Path
) -> Failure | None:
    """Do the work from the same random state, whatever this process did before."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with seeded(Seed(0).child(folder.name)), plain_autograd():
            work(folder, choose_device(device), *needs)
        write_whole(folder / FINISHED, b"")
    except (Exception, SystemExit) as error:
        return Failure.of(error)
    return None
