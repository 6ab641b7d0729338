"""The simulation of Theorem 1 in seven coordinates, held against explicit vectors."""

from countermove.gaussian import Theorem1
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.papers.theorem_1 import outcomes
from countermove.progress import track
from countermove.settings import Settings

_FIGURES = {"accuracy": "On the attacked point", "fresh_accuracy": "On a fresh point"}


class Check(Settings):
    cases: tuple[tuple[Theorem1, int], ...]  # Each with its number of explicit games
    trials: int  # In seven coordinates, where many are cheap


def _run(check: Check, job: Job) -> Findings:
    rows: list[Row] = []
    for case, trials in track(check.cases, "Settings"):
        setting: Row = {"d": case.d, "n0": case.n0, "K": case.K, "n": case.size, "eps": case.eps}
        both = outcomes(case, trials, job, explicit=True), outcomes(case, check.trials, job)
        for explicit, reduced in zip(*both, strict=True):
            players = {
                "trials": trials,
                **{name: explicit[name] for name in ("defender", "attacker")},
            }
            rows += [
                setting
                | players
                | {"figure": name, "explicit": explicit[name], "reduced": reduced[name]}
                for name in _FIGURES
            ]
    figure, [row] = panels(1, 2)
    for axes, (name, title) in zip(row, _FIGURES.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="0.7")
        for case, _ in check.cases:
            points = select(rows, "explicit", "reduced", figure=name, d=case.d)
            axes.plot(*points, "o", fillstyle="none", label=f"d = {case.d:,}")
        axes.set(title=title, xlabel="Accuracy, explicit vectors", ylabel="Seven coordinates")
    row[1].legend()
    return Findings(rows, figure)


_CASES = (
    (Theorem1(d=100, n0=1, K=2), 4000),
    (Theorem1(d=1000, n0=5, K=5), 4000),
    (Theorem1(d=3000, n0=1, K=5, eps=4), 2000),  # A budget in which `erase` fits
    (Theorem1(d=10_000, n0=1, K=20), 2000),
    (Theorem1(d=50_000, n0=1, K=20, n=30), 500),
    (Theorem1(d=200_000, n0=1, K=20, n=30), 300),
)

CHECK = Reproduction(
    "theorem-1-check",
    "The simulation that needs no vectors, against explicit vectors",
    _run,
    unscaled(Check(cases=((_CASES[0][0], 50),), trials=500), Check(cases=_CASES, trials=50_000)),
)
