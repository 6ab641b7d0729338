"""The geometry of the page's line charts. The template draws them as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import log2

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 360, 190, 40, 10, 34
_INSET, _LETTER = 22, 6.5


@dataclass(frozen=True)
class Chart:
    across: str  # What the horizontal axis counts
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    ranges: dict[str, list[tuple[float, float, float]]] = field(default_factory=dict)  # x, y to y


def line_chart(
    series: Mapping[str, Sequence[float]], across: str, share: bool = True
) -> Chart | None:
    """`share` fixes the vertical axis at 0 to 100%."""
    series = {name: values for name, values in series.items() if values}
    if not series:
        return None
    count = max(map(len, series.values()))
    values = [value for line in series.values() for value in line]
    low, high = (0, 1) if share else (min(0, *values), max(1e-9, *values))

    def x(index: int) -> float:
        return round(LEFT + (WIDTH - LEFT) * (index + 0.5) / count, 1)

    def y(value: float) -> float:
        return _height((value - low) / (high - low))

    levels = [low + (high - low) * quarter / 4 for quarter in range(5)]
    return Chart(
        across,
        {name: [(x(i), y(value)) for i, value in enumerate(line)] for name, line in series.items()},
        {str(index + 1): x(index) for index in range(0, count, -(-count // 10))},
        {format(level, ".0%" if share else ".2g"): y(level) for level in levels},
    )


def curve_chart(
    series: Mapping[str, Mapping[float, tuple[float, float, float]]],
    ticks: Mapping[float, str],
    across: str,
    log: bool,
) -> Chart:
    """Shares against a number. Each point is a mean, a least and a most."""
    scale = log2 if log else float
    low, high = scale(min(ticks)), scale(max(ticks))

    def x(value: float) -> float:
        along = (scale(value) - low) / (high - low)
        return round(LEFT + _INSET + (WIDTH - LEFT - 2 * _INSET) * along, 1)

    labels, edge = {}, 0.0
    for value, label in sorted(ticks.items()):
        if x(value) - (half := _LETTER * (len(label) + 1) / 2) >= edge:
            labels[label], edge = x(value), x(value) + half
    return Chart(
        across,
        {n: [(x(at), _height(ys[0])) for at, ys in line.items()] for n, line in series.items()},
        labels,
        {f"{quarter / 4:.0%}": _height(quarter / 4) for quarter in range(5)},
        {
            name: [(x(at), _height(least), _height(most)) for at, (_, least, most) in line.items()]
            for name, line in series.items()
        },
    )


def _height(share: float) -> float:
    return round(TOP + (HEIGHT - TOP - BOTTOM) * (1 - share), 1)
