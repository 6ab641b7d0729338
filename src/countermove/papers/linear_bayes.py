"""Figure 1 of Hayes's paper on linear classifiers: the data model and its Bayes error."""

import numpy as np
from scipy.stats import norm

from countermove.gaussian import Gaussian
from countermove.papers.plots import panels
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, unscaled
from countermove.settings import Settings


class Sample(Settings):
    data: Gaussian = Gaussian()
    size: int


def _run(sample: Sample, job: Job) -> Findings:
    data, mu = sample.data, float(sample.data.mean)
    x, y = data.sample(sample.size, job.seed.child("test").value)
    measured = float((data.bayes_classifier()(x).argmax(1) == y).double().mean())
    exact = 1 - data.bayes_error()
    row: Row = {"mu": mu, "sigma": data.sigma, "bayes_accuracy": exact, "accuracy": measured}

    figure, [[axes]] = panels(1, 1, (6.4, 3.2))
    line = np.linspace(-1, 1, 401) * (mu + 4 * data.sigma)
    densities = {label: norm.pdf(line, label * mu, data.sigma) for label in (-1, 1)}
    for label, density in densities.items():
        axes.plot(line, density, label=f"y = {label:+}")
    overlap = np.minimum(densities[-1], densities[1])
    axes.fill_between(line, overlap, color="tab:red", alpha=0.3, label="Bayes errors")
    title = f"Bayes accuracy {exact:.2%}, and {measured:.2%} on {sample.size:,} points"
    axes.set(title=title, xlabel="x", ylabel="Density")
    axes.legend()
    return Findings([row], figure)


FIGURE_1 = Reproduction(
    "linear-figure-1",
    "The Gaussian data model at d = 1, and its Bayes error",
    _run,
    unscaled(Sample(size=10_000), Sample(size=100_000)),
)
