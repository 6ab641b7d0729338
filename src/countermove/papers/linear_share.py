"""Figure 2 of Hayes's paper on linear classifiers: how often θ is positive in training."""

from countermove.gaussian import Gaussian, Objective, Schedule, positive_share, train
from countermove.gaussian.training import Loss
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.settings import Settings

_LOSSES: tuple[Loss, ...] = ("linear", "cross-entropy")


class Steps(Settings):
    steps: int  # Each on one new point
    lr: float
    budgets: tuple[float, ...] = tuple(half / 2 for half in range(41))


def _run(settings: Steps, job: Job) -> Findings:
    data, seed = Gaussian(), job.seed.child("source").value
    objectives = [Objective(loss=loss, eps=eps) for loss in _LOSSES for eps in settings.budgets]
    schedule = Schedule(epochs=1, minibatch=1, lr=settings.lr)
    histories = train(data.sample(settings.steps, seed), objectives, schedule, seed=seed)
    rows: list[Row] = [
        {"loss": one.loss, "eps": one.eps, "positive_share": history.positive_share}
        for one, history in zip(objectives, histories, strict=True)
    ]

    figure, [row] = panels(1, 2)
    for axes, loss in zip(row, _LOSSES, strict=True):
        budgets, shares = select(rows, "eps", "positive_share", loss=loss)
        exact = [positive_share(float(data.mean), eps) for eps in budgets]
        axes.plot(budgets, shares, ".", label="θ > 0")
        axes.plot(budgets, [1 - share for share in shares], ".", label="θ < 0")
        axes.plot(budgets, exact, color="0.4", linewidth=1, zorder=1, label="(1 + μ/ε)/2")
        axes.set(title=f"{loss.capitalize()} loss", xlabel="ε")
        axes.set(ylabel=f"Share of {settings.steps:,} steps")
    row[0].legend()
    return Findings(rows, figure)


FIGURE_2 = Reproduction(
    "linear-figure-2",
    "The share of steps with θ > 0 at d = 1, for ε from 0 to 20",
    _run,
    unscaled(Steps(steps=5000, lr=0.05), Steps(steps=100_000, lr=0.001)),
)
