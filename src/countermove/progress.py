"""Progress. Work reports through `track` and `say`, and is silent outside `showing`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_SHORT = 5.0  # Seconds. Unless progress is asked for, a run that ends sooner says nothing
_LOG_EVERY, _REDRAW_EVERY = 30.0, 0.5


class _Display:
    """Bars in a terminal or a notebook, and a line now and then elsewhere."""

    def __init__(self, delay: float) -> None:
        self.console = Console(stderr=True)
        label = TextColumn("{task.description}", markup=False)
        self.bars = Progress(
            *(label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=1 / _REDRAW_EVERY,
            disable=self.console.is_jupyter or not self.console.is_interactive,
        )
        self.cell: Any = None  # The notebook output that the bars are drawn in
        self.lines: list[str] = []
        self.drawn = time.monotonic()
        self.quiet_until = self.drawn + delay

    def refresh(self) -> None:
        if (now := time.monotonic()) < self.quiet_until:
            return
        logging = self.bars.disable and not self.console.is_jupyter
        if logging and self.bars.tasks and now - self.drawn > _LOG_EVERY:
            self.drawn = now
            steps = (f"{t.description.strip()} {t.completed}/{t.total}" for t in self.bars.tasks)
            self.lines.append("  " + ", ".join(steps))
        while self.lines:
            self.console.print(self.lines.pop(0), markup=False, highlight=False, soft_wrap=True)
        if self.console.is_jupyter and now - self.drawn > _REDRAW_EVERY:
            self.drawn, table = now, self.bars.make_tasks_table(self.bars.tasks)
            # Rich's own live display would need ipywidgets.
            if self.cell is None:
                self.cell = import_module("IPython.display").display(table, display_id=True)
            self.cell.update(table)


_display: ContextVar[_Display | None] = ContextVar("display", default=None)
_silent = ContextVar("silent", default=False)


@contextmanager
def showing(wanted: bool | None) -> Iterator[None]:
    """Show the work inside on standard error. `None` means only if it takes a while."""
    if wanted is False or _display.get() is not None:
        yield
        return
    display = _Display(delay=0 if wanted else _SHORT)
    token = _display.set(display)
    try:
        display.bars.start()
        yield
    finally:
        _display.reset(token)
        if not display.bars.disable:
            display.bars.stop()
        if display.cell is not None:
            display.cell.update({"text/plain": ""}, raw=True)


def is_shown() -> bool:
    return _display.get() is not None and not _silent.get()


def track[T](items: Sequence[T], label: str) -> Iterator[T]:
    """Iterate under a bar that goes away when the loop ends."""
    display = _display.get()
    if display is None or len(items) < 2:
        yield from items
        return
    bars = display.bars
    task = bars.add_task("  " * len(bars.task_ids) + label, total=len(items))
    try:
        for item in items:
            yield item
            bars.advance(task)
            display.refresh()
    finally:
        bars.remove_task(task)


@contextmanager
def silent() -> Iterator[None]:
    """Keep the bars, but drop what is said inside."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def say(line: str) -> None:
    """Leave a line above the bars."""
    if (display := _display.get()) is not None and not _silent.get():
        display.lines.append(line)
        display.refresh()
