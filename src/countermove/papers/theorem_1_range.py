"""Theorem 1's defense across the theorem's own range of n₀, K, n and ε."""

from countermove.gaussian import Theorem1
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.papers.theorem_1 import Games, outcomes
from countermove.progress import track
from countermove.report.tables import Table

_ATTACKERS = ("none", "model", "data", "erase")
_CASES = (
    Theorem1(d=10**10, n0=10, K=10, eps=0.49),
    Theorem1(d=10**12),
    Theorem1(d=10**14, n=Theorem1(d=10**14).largest_size),
    Theorem1(d=10**14, eps=0.1),
    Theorem1(d=10**13, n0=200),
    Theorem1(d=10**13, n0=50, K=50),
    Theorem1(d=10**14, n0=100, K=100),
)


def _run(games: Games, job: Job) -> Findings:
    rows: list[Row] = []
    lines = []
    for case in track(games.cases, "Settings"):
        setting: Row = {"n0": case.n0, "K": case.K, "n": case.size, "eps": case.eps}
        accuracy = {
            row["attacker"]: row["accuracy"]
            for row in outcomes(case, games.trials, job)
            if row["defender"] == "transductive"
        }
        rows += [
            {"d": case.d, **setting, "attacker": name, "accuracy": accuracy[name]}
            for name in _ATTACKERS
        ]
        figures = [f"{accuracy[name]:.1%}" for name in _ATTACKERS]
        lines.append([f"{case.d:.0e}", *map(str, setting.values()), *figures])
    return Findings(rows, table=Table(["d", "n₀", "K", "n", "ε", *_ATTACKERS], lines, 0))


RANGE = Reproduction(
    "theorem-1-range",
    "The transductive defense in several corners of the theorem's range",
    _run,
    unscaled(Games(cases=_CASES[:3], trials=200), Games(cases=_CASES, trials=5000)),
)
