"""Running reproductions into a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from countermove.errors import InputError
from countermove.papers import folder as store
from countermove.papers.registry import reproductions
from countermove.papers.reproduction import Job, Reproduction, Row, Scale
from countermove.progress import say, showing
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.seeds import Seed, seeded
from countermove.workers.task import gathered, is_finished, perform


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
    progress: bool | None = None,
) -> dict[str, Reproduced]:
    """Run these reproductions, or "all". What `out` already holds of them is not done again."""
    chosen = _choose([names] if isinstance(names, str) else names)
    if scale not in get_args(Scale):
        raise InputError(f"The scale is one of {', '.join(get_args(Scale))}, not {scale!r}.")
    folder = Path(out).expanduser()
    job = Job(Seed(seed), choose_device(device), folder / store.WORK)
    run = {"scale": scale, "seed": seed, "version": version("countermove")}
    settings = {one.name: one.scales[scale].model_dump(mode="json") for one in chosen}
    with store.claimed(folder, run, settings), showing(progress), plain_autograd():
        left = [one for one in chosen if not store.finished(folder, one.name)]
        for one in chosen:
            if one not in left:
                say(f"{folder} already holds {one.name}.")
            elif scale in one.costs:
                say(f"{one.name} at {scale} scale: {one.costs[scale]}")
        for one in left:
            say(f"Running {one.name}.")
            tasks = one.tasks(one.scales[scale], job) if one.tasks else []
            for name, task in gathered(tasks).items():
                if not is_finished(job.work / name):
                    needs = (job.work / need.name for need in task.needs)
                    perform(task.work, job.work / name, job.device, *needs)
            with seeded(job.seed.child(one.name)):
                store.write(folder, one.name, one.run(one.scales[scale], job))
        return {
            name: Reproduced(store.read_rows(folder, name), store.files_of(folder, name))
            for name in settings
        }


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
