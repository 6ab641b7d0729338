"""`evaluate` on a robust static model, beside pyautoattack's standard suite and its two APGDs."""

from functools import partial

from pyautoattack import AutoAttack

import countermove as cm
from speed.bench import header, percents, row

BUDGETS = {"LeNet": 0.3, "robust cifar_net": 8 / 255}


def ours(bench, model, x, y, eps, seed):
    return cm.evaluate(model, test=(x, y), eps=eps, seed=seed, **bench.quietly).adversarial.to(x)


def theirs(model, x, y, eps, whole, seed):
    choice = {} if whole else {"version": "custom", "attacks": ["apgd-ce", "apgd-t"]}
    peer = AutoAttack(model, eps=eps, seed=seed, device=x.device, **choice)
    peer.apgd.n_restarts = 1  # As in its standard suite
    return peer.run_standard_evaluation(x, y, batch_size=len(x) if x.is_cuda else 64)[0]


def measure(bench):
    header("Model, inputs", "Suite, s", "APGDs, s", "Ours, s", "Ratios", "Accuracy left, %")
    for name in filter(bench.wants, BUDGETS):
        compare(bench, name)


def compare(bench, name):
    model, data = bench.model(name)
    x, y = bench.data(data, "test", bench.scaled(1000))
    game = model, x, y, BUDGETS[name]
    runners = partial(theirs, *game, True), partial(theirs, *game, False)
    timings = bench.race(
        [*runners, partial(ours, bench, *game)], lambda found: bench.accuracy(model, found, y)
    )
    ratios = ", ".join(timings[2].against(peer) for peer in timings[:2])
    row(f"{name}, {len(x)}", *timings, ratios, percents(*timings))
