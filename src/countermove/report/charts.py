"""The geometry of the page's line charts. The template draws them as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 360, 190, 40, 10, 34


@dataclass(frozen=True)
class Chart:
    across: str  # What the horizontal axis counts
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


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
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (high - value) / (high - low), 1)

    levels = [low + (high - low) * quarter / 4 for quarter in range(5)]
    return Chart(
        across,
        {name: [(x(i), y(value)) for i, value in enumerate(line)] for name, line in series.items()},
        {str(index + 1): x(index) for index in range(0, count, -(-count // 10))},
        {format(level, ".0%" if share else ".2g"): y(level) for level in levels},
    )
