"""Worker processes on this machine, which share one device."""

import os
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path
from threading import Thread
from typing import Any

import torch
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from countermove.workers.pool import WorkerDied
from countermove.workers.task import Failure, Task, perform


class Processes:
    """An executor for each worker, since a worker's death breaks the whole of its executor."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.slots: float = count
        self.device, self.threads = device, max(torch.get_num_threads() // count, 1)
        self.idle: list[Any] = []
        self.busy: dict[Future[Any], Any] = {}

    def start(self, task: Task, folder: Path, needs: list[Path]) -> Future[Any]:
        worker = self.idle.pop() if self.idle else self._worker()
        try:
            future: Future[Any] = worker.submit(_perform, task.work, folder, self.device, *needs)
        except BrokenExecutor:  # It died while idle
            return self.start(task, folder, needs)
        self.busy[future] = worker
        return future

    def finish(self, future: Future[Failure | None], folder: Path) -> Failure | None:
        worker, error = self.busy.pop(future), future.exception()
        failure = future.result() if error is None else Failure.of(error)
        # After an error on a GPU, every later call in that process may fail too.
        if error is not None or (failure and self.device.type != "cpu"):
            worker.shutdown(kill_workers=True)
        else:
            self.idle.append(worker)
        if isinstance(error, BrokenExecutor):
            raise WorkerDied
        return failure

    def close(self) -> None:
        for worker in *self.busy.values(), *self.idle:
            worker.shutdown(kill_workers=True)

    def _worker(self) -> Any:
        names = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
        return ProcessPoolExecutor(
            1,
            initializer=_settle,
            initargs=(os.getpid(), self.threads),
            env=dict.fromkeys(names, str(self.threads)),
        )


def _settle(parent: int, threads: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    Thread(target=end_with_parent, daemon=True).start()
    os.dup2(2, 1)  # Standard output is the caller's, and may have to hold only JSON
    torch.set_num_threads(threads)
    # Loky would take a data set that stays loaded for a leak, and replace the worker.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")


def _perform(work: Callable[..., object], *arguments: Any) -> Failure | None:
    failure = perform(work, *arguments)
    if failure is None:
        torch.cuda.empty_cache()  # The other workers may need it
    return failure
