"""Appendix C of Hayes's paper on linear classifiers: two classes on the same side of zero."""

from countermove.gaussian import Gaussian, Objective, Schedule, train
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.settings import Settings

_OBJECTIVES = {
    "linear": Objective(intercept=True),
    "hinge-0": Objective(loss="hinge", margin=0, intercept=True),  # The appendix's hinge
    "hinge-1": Objective(loss="hinge", intercept=True),
    "cross-entropy": Objective(loss="cross-entropy", intercept=True),
}


class Shifted(Settings):
    # The appendix gives no numbers. Its (μ₁, μ₂), with σ = 1: classes that overlap, and barely do.
    means: tuple[tuple[float, float], ...] = ((4, 2), (8, 2))
    samples: int = 100_000
    schedule: Schedule = Schedule(epochs=50, lr=0.01)


def _run(settings: Shifted, job: Job) -> Findings:
    seed, schedule = job.seed.child("source").value, settings.schedule
    rows: list[Row] = []
    figure, (above, below) = panels(2, len(settings.means), (4.2, 2.6))
    for (high, low), scores, biases in zip(settings.means, above, below, strict=True):
        data = Gaussian(mu=(high - low) / 2, shift=(high + low) / 2)
        source = data.sample(settings.samples, seed)
        histories = train(source, [*_OBJECTIVES.values()], schedule, seed=seed)
        for loss, history in zip(_OBJECTIVES, histories, strict=True):
            rows += [
                {
                    "mu1": high,
                    "mu2": low,
                    "loss": loss,
                    "epoch": epoch,
                    "theta": float(history.theta[epoch]),
                    "bias": float(history.bias[epoch]),
                    "accuracy": 1 - data.standard_error(history.classifier(epoch)),
                }
                for epoch in range(schedule.epochs + 1)
            ]
            line = select(rows, "epoch", "accuracy", "bias", mu1=high, mu2=low, loss=loss)
            scores.plot(line[0], line[1], label=loss)
            biases.plot(line[0], line[2])
        scores.axhline(1 - data.bayes_error(), color="black", linestyle=":", label="Bayes")
        scores.set(title=f"μ₁ = {high:g}, μ₂ = {low:g}", ylabel="Accuracy")
        biases.set(xlabel="Epoch", ylabel="Intercept b")
    figure.legend(*above[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return Findings(rows, figure)


INTERCEPT = Reproduction(
    "linear-intercept",
    "Which losses learn an intercept (Appendix C)",
    _run,
    unscaled(Shifted(samples=2000, schedule=Schedule(epochs=10, minibatch=20, lr=0.05)), Shifted()),
)
