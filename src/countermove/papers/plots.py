"""The look that the reproductions' plots share. Nothing here touches pyplot's global state."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from countermove.papers.reproduction import Row


def panels(
    rows: int, columns: int, size: tuple[float, float] = (4.2, 3.0)
) -> tuple[Figure, list[list[Axes]]]:
    """A figure and its grid of axes, each `size` inches wide and high."""
    figure = Figure((size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, [list(row) for row in grid]


def select(rows: list[Row], *columns: str, **where: object) -> list[list[float]]:
    """These columns of the rows that have the values in `where`."""
    chosen = [row for row in rows if all(row[name] == value for name, value in where.items())]
    return [[float(row[column]) for row in chosen] for column in columns]
