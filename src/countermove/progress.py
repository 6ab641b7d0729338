"""Progress bars. Work reports through `track`, and is silent outside `showing`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

T = TypeVar("T")

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)
_silent = ContextVar("silent", default=False)


@contextmanager
def showing(wanted: bool | None) -> Iterator[None]:
    """Show the work inside on standard error. `None` means only in a terminal or a notebook."""
    console = Console(stderr=True)
    if wanted is None:
        wanted = console.is_terminal or console.is_jupyter
    if not wanted or _bars.get() is not None:
        yield
        return
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


def track(items: Sequence[T], label: str) -> Iterator[T]:
    """Iterate under a bar that goes away when the loop ends."""
    bars = _bars.get()
    if bars is None:
        yield from items
        return
    task = bars.add_task("  " * len(bars.task_ids) + label, total=len(items))
    try:
        for item in items:
            yield item
            bars.advance(task)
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
    """Leave a line above the bars. Where bars can't be drawn, these lines are the log."""
    if (bars := _bars.get()) is not None and not _silent.get():
        bars.console.print(line, markup=False, highlight=False)
