"""Running a study into a folder."""

import io
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from countermove.errors import InputError
from countermove.progress import say, showing, track
from countermove.report.record import Figures
from countermove.report.sheets import write_csv
from countermove.report.tables import Table
from countermove.runtime.device import Device, plain_autograd
from countermove.store.files import write_whole
from countermove.studies import folder as store
from countermove.studies.cell import Cell
from countermove.studies.file import Study, read_study
from countermove.studies.page import page, table
from countermove.studies.planning import plan_cells
from countermove.studies.summary import Outcome, Row
from countermove.workers import Failure, Place, run_tasks

_SUM_UP_EVERY = 10.0  # Seconds, or more if summing up is slow


@dataclass(frozen=True)
class Studied:
    study: Study
    outcomes: list[Outcome]  # One a cell, in the file's order

    @property
    def rows(self) -> list[Row]:
        """Those of `summary.csv`."""
        return [outcome.row(self.study.keys) for outcome in self.outcomes]

    def __rich__(self) -> Table:
        return table(self.study, self.outcomes)


def plan(file: str | Path, out: str | Path | None = None, *, device: Device = None) -> Studied:
    """Check a study whole, and list its cells with what `out` holds of them. Nothing is written."""
    study = read_study(Path(file).expanduser())
    ledger = _Ledger(study, None if out is None else Path(out).expanduser().resolve())
    with plain_autograd():
        return ledger.studied(plan_cells(study, device, ledger.is_done, None))


def run(
    file: str | Path,
    out: str | Path,
    *,
    device: Device = None,
    workers: int | None = None,
    ray: bool | str = False,
    progress: bool | None = None,
) -> Studied:
    """Run the cells that `out` doesn't hold yet. One that fails is recorded, and not raised."""
    study, folder = read_study(Path(file).expanduser()), Path(out).expanduser().resolve()
    place = Place(device=device or study.device, workers=workers, ray=ray)
    ledger = _Ledger(study, folder)
    with store.claimed(folder), showing(progress), plain_autograd():
        cells = plan_cells(study, place.own_device, ledger.is_done, folder / store.INPUTS)
        left = {cell.name: cell for cell in cells if not ledger.is_done(cell.name)}
        say(f"Cells to run: {len(left)} of {len(cells)}.")
        for name in left:
            store.reopen(folder / store.CELLS / name)
        tasks, due = (cell.task() for cell in left.values()), 0.0
        try:
            with closing(run_tasks(tasks, folder / store.CELLS, place)) as ended:
                for _ in track(range(len(left)), "Cells"):
                    name, failure = next(ended)
                    said = ledger.enter(folder / store.CELLS / name, failure)
                    say(f"{study.label(left[name].options)}: {said}")
                    if (began := time.monotonic()) > due:
                        with suppress(InputError):  # The disk may have room again by the end
                            _sum_up(ledger.studied(cells), folder)
                        due = began + max(_SUM_UP_EVERY, 50 * (time.monotonic() - began))
        finally:
            _sum_up(studied := ledger.studied(cells), folder)
    return studied


def _sum_up(studied: Studied, folder: Path) -> None:
    write_csv(studied.rows, sheet := io.StringIO())
    texts = {store.SHEET: sheet.getvalue(), store.PAGE: page(studied.study, studied.outcomes)}
    for name, text in texts.items():
        write_whole(folder / name, text.encode(errors="backslashreplace"))


class _Ledger:
    """What is known of the cells, by name. Each result is read once."""

    def __init__(self, study: Study, folder: Path | None) -> None:
        self.study, self.folder = study, folder
        self.figures: dict[str, Figures | None] = {}
        self.errors: dict[str, str] = {}

    def is_done(self, name: str) -> bool:
        if name not in self.figures:
            cell = self.folder and self.folder / store.CELLS / name
            self.figures[name] = store.figures_in(cell) if cell else None
        return self.figures[name] is not None

    def enter(self, cell: Path, failure: Failure | None) -> str:
        self.figures[cell.name] = figures = store.figures_in(cell)
        if figures is not None:
            return f"{figures.clean_accuracy:.1%} clean, {figures.robust_accuracy:.1%} robust"
        failure = failure or Failure("Its result can't be read.")
        self.errors[cell.name] = failure.message
        store.record(cell, failure)
        return f"failed. {failure.message}"

    def studied(self, cells: list[Cell]) -> Studied:
        outcomes = [
            Outcome(
                cell.name, cell.options, self.figures.get(cell.name), self.errors.get(cell.name)
            )
            for cell in cells
        ]
        return Studied(self.study, outcomes)
