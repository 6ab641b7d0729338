"""Run every piece of the first paper's experiments at `paper` scale, cut to its first steps.

The networks, training data, optimisers, budgets and PGD's steps are the paper's. Lengths are cut:
epochs, DANN's steps, the attacks' rounds and the test sets. It needs all four data sets.
"""

import argparse
from pathlib import Path

from countermove.papers import Job
from countermove.papers.adaptation import EXPERIMENTS
from countermove.papers.adaptation.scales import SCALES
from countermove.runtime.device import choose_device
from countermove.runtime.seeds import Seed
from countermove.workers import Place, run_tasks


def first_steps(setup, inputs, minibatch):
    def briefly(settings):
        cut = {"epochs": 2 * minibatch / 50_000, "minibatch": minibatch}
        return settings.but(**{k: v | cut for k, v in settings if isinstance(v, dict)})

    short = {"steps": 2, "minibatch": minibatch}
    pairs = (
        briefly(pair).but(inputs=inputs, trials=1, dann=pair.dann.model_copy(update=short))
        for pair in setup.pairs
    )
    return setup.but(
        pairs=tuple(pairs),
        oblivious=briefly(setup.oblivious).but(inputs=1),
        fpam_rounds=1,
        jfpam_rounds=1,
        minimax_inputs=inputs,
        appendix_inputs=inputs,
        sizes=(inputs,),
        lengths=(0.5,),
        effort=SCALES["smoke"].effort,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--inputs", type=int, default=128, help="Of each test set")
    parser.add_argument("--minibatch", type=int, default=128, help="Lower it on a CPU")
    options = parser.parse_args()
    setup = first_steps(SCALES["paper"], options.inputs, options.minibatch)
    job = Job(Seed(0), choose_device(None), options.out)
    tasks = [task for experiment in EXPERIMENTS for task in experiment.tasks(setup, job)]
    tasks.sort(key=lambda task: task.name.startswith("evaluate"))  # The slowest go last
    failures = 0
    for name, failure in run_tasks(tasks, job.work, Place(workers=options.workers)):
        print(name, failure.message if failure else "ran", flush=True)
        failures += failure is not None
    if failures:
        raise SystemExit(f"{failures} pieces failed.")
    for experiment in EXPERIMENTS:
        print(f"{experiment.name}: {len(experiment.run(setup, job).rows)} rows")
