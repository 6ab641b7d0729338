"""Running reproductions into a folder."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import torch
from filelock import FileLock

from countermove.errors import InputError
from countermove.papers import folder as store
from countermove.papers.registry import reproductions
from countermove.papers.reproduction import Job, Reproduction, Row, Scale
from countermove.progress import say, showing, track
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.seeds import Seed, seeded
from countermove.workers import Failure, Place, Task, run_tasks
from countermove.workers.task import gathered, is_finished


@dataclass(frozen=True)
class Reproduced:
    rows: list[Row]
    files: list[Path]


def reproduce(
    names: str | Sequence[str],
    out: str | Path,
    *,
    scale: Scale = "laptop",
    seed: int = 0,
    device: Device = None,
    workers: int | None = None,
    ray: bool | str = False,
    progress: bool | None = None,
) -> dict[str, Reproduced]:
    """Run these reproductions, or "all". What `out` already holds of them is not done again.

    If some fail, the others are finished before that is raised.
    """
    chosen = _choose([names] if isinstance(names, str) else names)
    if scale not in get_args(Scale):
        raise InputError(f"The scale is one of {', '.join(get_args(Scale))}, not {scale!r}.")
    folder, place = Path(out).expanduser(), Place(device=device, workers=workers, ray=ray)
    job = Job(Seed(seed), choose_device(place.own_device), folder / store.WORK)
    run = {"scale": scale, "seed": seed, "version": version("countermove")}
    settings = {one.name: one.scales[scale].model_dump(mode="json") for one in chosen}
    with store.claimed(folder, run, settings), showing(progress), plain_autograd():
        left = [one for one in chosen if not store.finished(folder, one.name)]
        for one in chosen:
            if one not in left:
                say(f"{folder} already holds {one.name}.")
            elif scale in one.costs:
                say(f"{one.name} at {scale} scale: {one.costs[scale]}")
        _raise(_run(left, scale, job, place))
        return {
            name: Reproduced(store.read_rows(folder, name), store.files_of(folder, name))
            for name in settings
        }


def _run(left: list[Reproduction[Any]], scale: Scale, job: Job, place: Place) -> dict[str, Failure]:
    """Write each reproduction's files as soon as its own tasks are done."""
    failed: dict[str, Failure] = {}
    tasks: dict[str, dict[str, Task]] = {}
    for one in left:
        settings = one.scales[scale]
        whole = Task(_own_folder(one, job).name, partial(_run_whole, one, settings, job.seed))
        tasks[one.name] = gathered((one.tasks and one.tasks(settings, job)) or [whole])
    every = gathered(task for own in tasks.values() for task in own.values())
    if left:
        say(f"Running {', '.join(tasks)}.")
    with closing(run_tasks(every.values(), job.work, place)) as outcomes:
        for _ in track(range(len(every)), "Tasks"):
            name, failure = next(outcomes)
            for one in left:
                if tasks[one.name].pop(name, None) is None or one.name in failed:
                    continue
                if fault := failure or (not tasks[one.name] and _conclude(one, scale, job)):
                    failed[one.name] = fault
                    say(f"{one.name} failed: {fault.message}")
                elif not tasks[one.name]:
                    say(f"Finished {one.name}.")
    return failed


def _own_folder(one: Reproduction[Any], job: Job) -> Path:
    return job.work / f"{one.name}.whole"


def _run_whole(
    one: Reproduction[Any], settings: Any, seed: Seed, folder: Path, device: torch.device
) -> None:
    """A reproduction that lists no tasks, as one task."""
    # Those of one module may share pieces of work, which two processes must not make at once.
    module = getattr(one.run, "func", one.run).__module__
    with FileLock(folder.parent / f".{module}.lock"):
        _write(one, settings, Job(seed, device, folder.parent), folder)


def _write(one: Reproduction[Any], settings: Any, job: Job, folder: Path) -> None:
    with seeded(job.seed.child(one.name)):
        store.write(folder, one.name, one.run(settings, job))


def _conclude(one: Reproduction[Any], scale: Scale, job: Job) -> Failure | None:
    try:
        if is_finished(own := _own_folder(one, job)):
            store.move(one.name, own, job.work.parent)
        else:
            _write(one, one.scales[scale], job, job.work.parent)
    except Exception as error:
        return Failure.of(error)
    return None


def _raise(failed: dict[str, Failure]) -> None:
    message = " ".join(f"{name} failed: {fault.message}" for name, fault in failed.items())
    if traces := {fault.trace: None for fault in failed.values() if not fault.bad_input}:
        raise RuntimeError("\n".join([message, *traces]))
    if failed:
        raise InputError(message)


def _choose(names: Sequence[str]) -> list[Reproduction[Any]]:
    known = reproductions()
    for name in names:
        if name not in known and name != "all":
            near = get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise InputError(
                f"There is no reproduction {name!r}. {hint}The names: all, {', '.join(known)}."
            )
    return [one for name, one in known.items() if name in names or "all" in names]
