"""What runs tasks, and the simplest such thing: this process."""

from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

import torch

from countermove.workers.task import Failure, Task, perform


class Pool(Protocol):
    slots: float  # How many tasks it may be given at once

    def start(self, task: Task, folder: Path, needs: list[Path]) -> Future[Any]: ...

    def finish(self, future: Future[Any], folder: Path) -> Failure | None:
        """Take in a task that has ended. Raises `WorkerDied` if it should be started again."""


class WorkerDied(Exception):
    pass


class ThisProcess:
    slots: float = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def start(self, task: Task, folder: Path, needs: list[Path]) -> Future[Any]:
        future: Future[Failure | None] = Future()
        future.set_result(perform(task.work, folder, self.device, *needs))
        return future

    def finish(self, future: Future[Failure | None], folder: Path) -> Failure | None:
        return future.result()
