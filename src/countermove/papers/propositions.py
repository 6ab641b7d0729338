"""Propositions 1 to 3 of "Test-time adaptation and adversarial robustness", on finite games."""

from fractions import Fraction

from countermove.gaussian import FiniteGame
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.report.tables import Table
from countermove.settings import Settings

# Six points on a line, with class 0 on the left. The attacker moves a point by one place at most.
_WEIGHTS = {(1, 0): 1, (2, 0): 1, (3, 1): 1, (4, 1): 1}
_NEIGHBOURS = [[j for j in range(6) if abs(i - j) <= 1] for i in range(6)]
_CLASSES = {
    "thresholds": [[int(point >= cut) for point in range(6)] for cut in range(7)],
    "all labellings": None,
}


class Sizes(Settings):
    largest: int  # Of V


def _values(game: FiniteGame) -> dict[str, Fraction]:
    best = min(game.hypotheses, key=game.robust_error)
    return {
        "maximin": game.maximin(),
        "minimax": game.minimax(),
        "unadapted": game.defended_error(lambda _: best),  # Proposition 3's defense
    }


def _run(sizes: Sizes, job: Job) -> Findings:
    rows: list[Row] = []
    lines = []
    for name, hypotheses in _CLASSES.items():
        for k in range(1, sizes.largest + 1):
            values = _values(FiniteGame(_WEIGHTS, _NEIGHBOURS, hypotheses, k))
            rows.append({"hypotheses": name, "k": k, **{n: float(v) for n, v in values.items()}})
            lines.append([name, str(k), *map(str, values.values())])
    return Findings(rows, table=Table(list(rows[0]), lines))


PROPOSITIONS = Reproduction(
    "propositions",
    "The exact values of the maximin and minimax games on six points",
    _run,
    unscaled(Sizes(largest=2), Sizes(largest=3)),
)
