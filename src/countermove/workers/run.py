"""Handing tasks to a pool, in order, as their needs finish."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any

from pydantic import Field

from countermove.runtime.device import Device, choose_device
from countermove.settings import Settings
from countermove.workers.cluster import LOCAL, Cluster, connected
from countermove.workers.pool import Pool, ThisProcess, WorkerDied
from countermove.workers.task import RETRIES, Failure, Task, gathered, is_finished

Outcome = tuple[str, Failure | None]


class Place(Settings):
    """Where tasks run: by default in this process."""

    device: Device = None
    workers: Annotated[int, Field(ge=1, le=256)] | None = None  # On Ray, tasks that share a GPU
    ray: bool | str = False  # An address, or True for a Ray of its own on this machine

    @property
    def own_device(self) -> Device:
        """For what this process does itself. The machine that drives a cluster may have no GPU."""
        return None if self.ray and str(self.device).startswith("cuda") else self.device

    @contextmanager
    def pool(self) -> Iterator[Pool]:
        if self.ray:
            with connected(LOCAL if self.ray is True else self.ray) as ray:
                yield Cluster(ray, self.device, self.workers or 1)
        elif self.workers:
            from countermove.workers.processes import Processes  # joblib is slow to import

            with closing(Processes(self.workers, choose_device(self.device))) as processes:
                yield processes
        else:
            yield ThisProcess(choose_device(self.device))


def run_tasks(tasks: Iterable[Task], root: Path, place: Place) -> Generator[Outcome]:
    """Run each task into `root / name`, and yield once for each, as it ends or is found done.

    Close the generator to stop its workers.
    """
    root, waiting = root.resolve(), gathered(tasks)
    ended: dict[str, Failure | None] = {name: None for name in waiting if is_finished(root / name)}
    yield from ended.items()
    if waiting := {name: task for name, task in waiting.items() if name not in ended}:
        with place.pool() as pool:
            for name, failure in _hand_out(waiting, ended, root, pool):
                ended[name] = failure
                yield name, failure


def _hand_out(
    waiting: dict[str, Task], ended: dict[str, Failure | None], root: Path, pool: Pool
) -> Iterator[Outcome]:
    running: dict[Future[Any], Task] = {}
    arrivals: SimpleQueue[Future[Any]] = SimpleQueue()
    deaths: Counter[str] = Counter()

    def start(task: Task) -> None:
        future = pool.start(task, root / task.name, [root / need.name for need in task.needs])
        running[future] = task
        future.add_done_callback(arrivals.put)

    while waiting or running:
        ready = (t for t in waiting.values() if all(need.name in ended for need in t.needs))
        if len(running) < pool.slots and (task := next(ready, None)):
            del waiting[task.name]
            if cause := next(filter(None, (ended[need.name] for need in task.needs)), None):
                yield task.name, cause
            else:
                start(task)
            continue
        task = running.pop(future := arrivals.get())
        try:
            failure = pool.finish(future, root / task.name)
        except WorkerDied:
            deaths[task.name] += 1
            if deaths[task.name] <= RETRIES:
                start(task)
                continue
            failure = Failure(f"Its worker died {RETRIES + 1} times. It may be out of memory.")
        yield task.name, failure
