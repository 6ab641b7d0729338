"""Figures 3, 5 and 6 of Hayes's paper on linear classifiers: training curves at d = 100."""

from typing import get_args

from matplotlib.figure import Figure

from countermove.gaussian import Gaussian, Objective, Schedule, train
from countermove.gaussian.training import Loss
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.settings import Settings


class Curves(Settings):
    budgets: tuple[float, ...]
    data: Gaussian = Gaussian(d=100)
    samples: int = 100_000  # For training, and as many for testing
    schedule: Schedule = Schedule()


def _run(curves: Curves, job: Job) -> Findings:
    seed = job.seed.child("source").value
    source = curves.data.sample(curves.samples, seed)
    test = curves.data.sample(curves.samples, job.seed.child("test").value)
    objectives = [Objective(loss=loss, eps=e) for loss in get_args(Loss) for e in curves.budgets]
    histories = train(source, objectives, curves.schedule, seed=seed)
    rows: list[Row] = []
    for one, history in zip(objectives, histories, strict=True):
        figures = zip(history.theta.mean(1).tolist(), history.accuracy(test).tolist(), strict=True)
        rows += [
            {"loss": one.loss, "eps": one.eps, "epoch": epoch, "mean_theta": theta, "accuracy": a}
            for epoch, (theta, a) in enumerate(figures)
        ]
    return Findings(rows, _plot(rows, curves))


def _plot(rows: list[Row], curves: Curves) -> Figure:
    figure, (above, below) = panels(2, 3, (3.6, 2.6))
    for loss, weights, scores in zip(get_args(Loss), above, below, strict=True):
        for eps in curves.budgets:
            line = select(rows, "epoch", "mean_theta", "accuracy", loss=loss, eps=eps)
            weights.plot(line[0], line[1], linewidth=1, label=f"ε = {eps:g}")
            scores.plot(line[0], line[2], linewidth=1)
        if min(curves.budgets) > curves.data.mean.max():  # θ ends up about as small as a step
            weights.set_yscale("symlog", linthresh=3 * curves.schedule.lr, linscale=2)
            weights.axhline(curves.schedule.lr, color="black", linestyle=":", label="η")
        weights.set(title=f"{loss.capitalize()} loss", ylabel="Mean of θ")
        scores.set(xlabel="Epoch", ylabel="Test accuracy")
    figure.legend(*above[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


FIGURES = [
    Reproduction(
        f"linear-figure-{number}",
        f"θ and test accuracy at d = 100 under three losses, for {which}",
        _run,
        unscaled(
            Curves(
                budgets=budgets, samples=1000, schedule=Schedule(epochs=10, minibatch=50, lr=0.05)
            ),
            Curves(budgets=budgets),
        ),
    )
    for number, which, budgets in [
        (3, "ε > μ", (1.5, 2, 4, 10)),
        (5, "μ/2 < ε ≤ μ", (0.75, 0.9, 1)),
        (6, "ε ≤ μ/2", (0, 0.1, 0.25, 0.5)),
    ]
]
