"""Run every piece of the first paper's experiments at `paper` scale, cut to its first steps.

The networks, training data, minibatches, optimisers and budgets are the paper's. Only lengths are
cut: epochs, DANN's steps, the attacks' rounds and the test sets. It needs all four data sets.
"""

import argparse
from pathlib import Path

from countermove.papers import Job
from countermove.papers.adaptation import EXPERIMENTS
from countermove.papers.adaptation.scales import SCALES
from countermove.runtime.device import choose_device
from countermove.runtime.seeds import Seed
from countermove.workers import Place, run_tasks

INPUTS = 128
EPOCHS = 0.013  # Four to six minibatches


def briefly(settings):
    recipes = {name: value for name, value in settings if isinstance(value, dict)}
    return settings.but(**{name: recipe | {"epochs": EPOCHS} for name, recipe in recipes.items()})


def first_steps(setup):
    pairs = (
        briefly(pair).but(inputs=INPUTS, trials=1, dann=pair.dann.model_copy(update={"steps": 2}))
        for pair in setup.pairs
    )
    return setup.but(
        pairs=tuple(pairs),
        oblivious=briefly(setup.oblivious).but(inputs=1),
        fpam_rounds=1,
        jfpam_rounds=1,
        minimax_inputs=INPUTS,
        appendix_inputs=INPUTS,
        sizes=(100, INPUTS),
        lengths=(0.5,),
        effort=SCALES["smoke"].effort,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    setup, job = first_steps(SCALES["paper"]), Job(Seed(0), choose_device(None), options.out)
    tasks = [task for experiment in EXPERIMENTS for task in experiment.tasks(setup, job)]
    failures = 0
    for name, failure in run_tasks(tasks, job.work, Place(workers=options.workers)):
        print(name, failure.message if failure else "ran", flush=True)
        failures += failure is not None
    if failures:
        raise SystemExit(f"{failures} pieces failed.")
    for experiment in EXPERIMENTS:
        print(f"{experiment.name}: {len(experiment.run(setup, job).rows)} rows")
