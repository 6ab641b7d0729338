"""PGD with the same steps and step size, beside the fastest peer at its fastest batch size."""

from functools import partial

import countermove as cm
from speed import peers
from speed.bench import header, percents, ratios, row

# Budgets in L∞ and L2 that leave some accuracy, so that a weaker attack would show
BUDGETS = {"digit_net": (0.1, 1.5), "ResNet-20": (1 / 255, 0.15), "ResNet-18": (2 / 255, 0.3)}
STEPS = {"digit_net": 40, "ResNet-20": 20, "ResNet-18": 10}
BATCHES = {"cpu": (32, 128, 500), "cuda": (500, 5000)}


def ours(bench, bf16, model, x, y, norm, eps, steps, seed):
    return cm.attack(
        model, test=(x, y), eps=eps, norm=norm, method="pgd", steps=steps, seed=seed, bf16=bf16,
        step_size=peers.step_size(eps, steps), **bench.quietly,
    )  # fmt: skip


def theirs(name, size, model, x, y, norm, eps, steps, seed):
    return peers.in_batches(peers.pgds(norm)[name], size, model, x, y, norm, eps, steps)


def best_peer(bench, model, x, y, norm, eps):
    """The peer and batch size that take a few steps soonest."""
    on_cpu = bench.device.type == "cpu"
    heavy = on_cpu and sum(weight.numel() for weight in model.parameters()) > 1e6
    sizes = sorted({min(size, len(x), 128 if heavy else size) for size in BATCHES[x.device.type]})
    steps = 1 if heavy and len(x) > 16 else 4

    def trials(names, sizes, count):
        case = model, x[:count], y[:count], norm, eps, steps
        return {
            (name, size): partial(theirs, name, size, *case) for name in names for size in sizes
        }

    size = bench.fastest(trials(["torchattacks"], sizes, sizes[-1]))[1]
    return bench.fastest(trials(peers.pgds(norm), [size], size))


def measure(bench):
    header(
        *("Model, norm, inputs", "Peer, batch", "Peer, s", *bench.by_precision("s")),
        *("Ratios", "Accuracy left, %"),
    )
    for name, budgets in BUDGETS.items():
        for norm, eps in zip(("linf", "l2"), budgets, strict=True):
            for count in 16, 500, 5000:
                if bench.wants(case := f"{name}, {norm}, {count},"):
                    compare(bench, case[:-1], name, norm, eps, count)


def compare(bench, case, name, norm, eps, count):
    model, data = bench.model(name)
    x, y = bench.data(data, "test", count)
    peer, size = best_peer(bench, model, x, y, norm, eps)
    game = model, x, y, norm, eps, STEPS[name] if bench.device.type == "cpu" else 40
    runners = [partial(theirs, peer, size, *game)]
    runners += [partial(ours, bench, bf16, *game) for bf16 in bench.precisions]
    for run in runners if count == 16 else ():  # The first call of all pays for imports
        run(0)
    timings = bench.race(runners, lambda found: bench.accuracy(model, found, y))
    row(case, f"{peer}, {size}", *timings, ratios(timings), percents(*timings))
