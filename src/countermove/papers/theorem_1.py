"""Theorem 1 of "Test-time adaptation and adversarial robustness", as d grows into its range."""

from dataclasses import asdict
from functools import partial

from matplotlib.figure import Figure

from countermove.gaussian import Theorem1, play
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.progress import track
from countermove.settings import Settings

ATTACKERS = {"none": "no attack", "model": "sees F", "data": "sees F and D"}


class Games(Settings):
    cases: tuple[Theorem1, ...]
    trials: int


def outcomes(case: Theorem1, trials: int, job: Job, explicit: bool = False) -> list[Row]:
    """A row for each defender and attacker."""

    def measure() -> list[Row]:
        played = play(case, trials, job.seed.child(str(case)).value, explicit)
        return [
            {"defender": defender, "attacker": attacker, **asdict(outcome)}
            for (defender, attacker), outcome in played.items()
        ]

    return job.once(measure, "theorem-1", case, trials, explicit)


def _sweep(figure: str, label: str, games: Games, job: Job) -> Findings:
    rows: list[Row] = [
        {
            "d": case.d,
            "defender": row["defender"],
            "attacker": row["attacker"],
            "accuracy": row[figure],
        }
        for case in track(games.cases, "Dimensions")
        for row in outcomes(case, games.trials, job)
        if row["attacker"] in ATTACKERS
    ]
    return Findings(rows, _plot(rows, games, label))


def _plot(rows: list[Row], games: Games, label: str) -> Figure:
    figure, [row] = panels(1, 2)
    covered, case = [float(case.d) for case in games.cases if case.in_range], games.cases[0]
    for axes, defender in zip(row, ("inductive", "transductive"), strict=True):
        for (attacker, name), style in zip(ATTACKERS.items(), ("-", "--", ":"), strict=True):
            line = select(rows, "d", "accuracy", defender=defender, attacker=attacker)
            axes.semilogx(*line, style, linewidth=2, label=name)
        axes.axvspan(min(covered), max(covered), color="0.9", label="the theorem's range")
        axes.set(title=defender.title(), xlabel="d", ylabel=label, ylim=(-0.03, 1.03))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"n₀ = {case.n0}, K = {case.K}, n = {case.size}, ε = {case.eps}")
    return figure


def _games(dimensions: list[int], trials: int) -> Games:
    return Games(cases=tuple(Theorem1(d=d) for d in dimensions), trials=trials)


_SCALES = unscaled(
    _games([10**4, 10**8, 10**12, 10**14], 200),
    _games([first * 10**power for power in range(3, 14) for first in (2, 5, 10)], 5000),
)

SWEEPS = [
    Reproduction(
        "theorem-1",
        "Both defenders against three attackers, up to d = 10¹⁴",
        partial(_sweep, "accuracy", "Accuracy"),
        _SCALES,
    ),
    Reproduction(
        "theorem-1-fresh",
        "The same games' final classifiers, attacked on a fresh point",
        partial(_sweep, "fresh_accuracy", "On a fresh point, attacked"),
        _SCALES,
    ),
]
