"""The paper's two figures, with our strongest attack added."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from countermove.papers.adaptation.lines import COLUMNS
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Row


def by_size(rows: list[Row]) -> Figure:
    figure, [[lengths, sizes]] = panels(1, 2)
    for size in dict.fromkeys(row["size"] for row in rows):
        _curve(lengths, [r for r in rows if r["size"] == size], "steps", f"{size} inputs")
    lengths.set(xlabel="DANN's steps", ylabel="Accuracy", title=COLUMNS["paper_attack"])
    whole = [row for row in rows if row["strongest"] != ""]
    for (column, label), colour in zip(COLUMNS.items(), ("grey", "C3"), strict=True):
        _curve(sizes, whole, "size", label, column, colour)
    sizes.set(xlabel="Test inputs", xscale="log", title="After all its steps")
    for axes in lengths, sizes:
        axes.set_ylim(0, 1)
        axes.legend(fontsize="small")
    figure.suptitle(f"DANN on {rows[0]['data']}")
    return figure


def by_round(rows: list[Row]) -> Figure:
    figure, grid = panels(2, 2)
    titles = dict.fromkeys(row["data"] for row in rows)
    for axes, title in zip([*grid[0], *grid[1]], titles, strict=False):
        own = [row for row in rows if row["data"] == title]
        known = select([row for row in own if row["published"] != ""], "k", "published")
        axes.plot(*known, "s:", color="black", markersize=3, label="Published")
        _curve(axes, own, "k", COLUMNS["paper_attack"])
        [lowest], [low], [high] = _with_interval(own[-1:], "strongest")
        axes.axhline(lowest, color="C3", label=COLUMNS["strongest"])
        axes.axhspan(low, high, color="C3", alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel="Rounds of FPAM", ylabel="Accuracy", ylim=(0, 1.03))
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _with_interval(rows: list[Row], column: str) -> list[list[float]]:
    return select(rows, column, f"{column}_low", f"{column}_high")


def _curve(
    axes: Axes,
    rows: list[Row],
    along: str,
    label: str,
    column: str = "paper_attack",
    colour: str | None = None,
) -> None:
    [x], (values, low, high) = select(rows, along), _with_interval(rows, column)
    [line] = axes.plot(x, values, "o-", markersize=3, label=label, color=colour)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
