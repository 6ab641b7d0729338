"""The first paper's games on a few points, solved exactly by listing every move."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import product
from math import prod

from countermove.errors import InputError

Points = tuple[int, ...]
Hypothesis = Sequence[int]  # A class for each point
_MOST_MOVES = 3_000_000


class FiniteGame:
    """Points are 0, 1, 2 and so on. A value is an expected error, as an exact fraction.

    `weights` gives the odds of each (point, class), and V is `k` draws from them. The attacker may
    move point i to any of `neighbours[i]`. By default the hypotheses are all binary labellings.
    """

    def __init__(
        self,
        weights: dict[tuple[int, int], int],
        neighbours: Sequence[Sequence[int]],
        hypotheses: Sequence[Hypothesis] | None = None,
        k: int = 1,
    ) -> None:
        count = len(neighbours)
        named = {point for point, _ in weights}.union(*neighbours)
        if not (named <= set(range(count)) and all(neighbours)):
            raise InputError(f"Each of the points 0 to {count - 1} needs neighbours among them.")
        if k < 1 or min(weights.values(), default=0) < 1:
            raise InputError("k and the weights must be whole numbers, 1 or more.")
        if hypotheses is not None and {*map(len, hypotheses)} != {count}:
            raise InputError(f"A hypothesis gives a class to each of the {count} points.")
        moves = sum(len(neighbours[point]) for point, _ in weights) ** k
        if moves * (2**count if hypotheses is None else len(hypotheses)) > _MOST_MOVES:
            raise InputError("This game is too large to list. Take fewer points, or a smaller k.")
        self.weights, self.neighbours, self.k = weights, neighbours, k
        self.hypotheses = hypotheses or list(product((0, 1), repeat=count))

    def minimax(self) -> Fraction:
        """The defender moves first."""
        return min(map(self.robust_error, self.hypotheses))

    def maximin(self) -> Fraction:
        """The attacker moves first. As in Proposition 1, the defender's reply knows the labels."""
        return self._value(lambda u, y: min(_error(h, u, y) for h in self.hypotheses))

    def robust_error(self, hypothesis: Hypothesis) -> Fraction:
        """A fixed model's error, when the attacker takes each point on its own."""
        lost = sum(
            weight
            for (point, label), weight in self.weights.items()
            if any(hypothesis[moved] != label for moved in self.neighbours[point])
        )
        return Fraction(lost, sum(self.weights.values()))

    def defended_error(self, defense: Callable[[Points], Hypothesis]) -> Fraction:
        """The error of a real defense, which sees U and no labels, under its best attack."""
        return self._value(lambda u, y: _error(defense(u), u, y))

    def _value(self, error: Callable[[Points, Points], Fraction]) -> Fraction:
        worst = (
            chance * max(error(u, y) for u in product(*(self.neighbours[point] for point in x)))
            for chance, x, y in self._test_sets()
        )
        return sum(worst, Fraction())

    def _test_sets(self) -> Iterator[tuple[Fraction, Points, Points]]:
        total = sum(self.weights.values()) ** self.k
        for drawn in product(self.weights, repeat=self.k):
            x, y = zip(*drawn, strict=True)
            yield Fraction(prod(self.weights[pair] for pair in drawn), total), x, y


def _error(hypothesis: Hypothesis, u: Points, y: Points) -> Fraction:
    wrong = sum(hypothesis[point] != label for point, label in zip(u, y, strict=True))
    return Fraction(wrong, len(u))
