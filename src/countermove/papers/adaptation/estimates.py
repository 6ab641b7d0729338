"""Accuracies with their 95% intervals, and differences between them."""

from collections.abc import Sequence
from math import hypot
from statistics import fmean
from typing import NamedTuple

from countermove.papers.reproduction import Row
from countermove.referee.interval import interval


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, share: float, inputs: int) -> Estimate:
        return cls(share, *interval([share], inputs))

    @classmethod
    def read(cls, row: Row, column: str) -> Estimate | None:
        found = [row.get(name, "") for name in names_of(column)]
        return None if "" in found else cls(*map(float, found))

    def cells(self, column: str) -> Row:
        return {name: round(part, 4) for name, part in zip(names_of(column), self, strict=True)}

    def minus(self, other: Estimate) -> Estimate:
        """Newcombe's interval. It is too wide, if anything, where both are of the same inputs."""
        value = self.value - other.value
        below = hypot(self.value - self.low, other.high - other.value)
        above = hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - below, value + above)

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def names_of(column: str) -> list[str]:
    return [column, f"{column}_low", f"{column}_high"]


def paired_gain(after: Sequence[float], before: Sequence[float]) -> Estimate:
    """The share of inputs won, less the share lost. Those that didn't change add no doubt."""
    changes = [new - old for new, old in zip(after, before, strict=True)]
    won, lost = (fmean(max(sign * change, 0) for change in changes) for sign in (1, -1))
    return Estimate.of_share(won, len(changes)).minus(Estimate.of_share(lost, len(changes)))
