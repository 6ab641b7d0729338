"""Each attack without the fast path and with it, at the same seeds."""

from functools import partial
from unittest import mock

import torch

import countermove as cm
from countermove.attacks.surrogate import Surrogate
from countermove.runtime.fast import Shortcuts
from speed.bench import header, percents, ratios, row

QUICK = {"auto": dict(cm.attacks.PRESETS["quick"])}
IN_ROUNDS = {
    method: {"rounds": 2, "steps": 20}
    for method in ("fpam", "jfpam", "gmsa-avg", "gmsa-min", "pooled")
}
# The model, the defense, the budget, and each attack's settings. A budget of 1 is for poisoning
CASES = [
    ("digit_net", None, 0.1, {"pgd": {}, "apgd": {"steps": 30, "targets": 3}} | QUICK),
    ("digit_net", None, 0.25, {"square": {"steps": 300}}),
    ("ViT", None, 0.03, {"pgd": {}} | QUICK),
    ("robust cifar_net", None, 8 / 255, {"pgd": {"steps": 20}} | QUICK),
    ("digit_net", "Tent", 0.1, IN_ROUNDS | {"bilevel": {"steps": 20}} | QUICK),
    ("robust cifar_net", "BatchNorm", 1, {"dia": {"steps": 50}}),
]


def measure(bench):
    header("Model, defense, attack", "Plain, s", *bench.by_precision("s"), "Ratios", "Left, %")
    for network, defense, eps, attacks in CASES:
        for method, settings in attacks.items():
            if bench.wants(case := f"{network}, {defense}, {method}"):
                compare(bench, case, network, defense, eps, cm.attacks.resolve(method, **settings))


def compare(bench, case, network, name, eps, attack):
    model, data = bench.model(network)
    x, y = bench.data(data, "test", bench.scaled(200))
    defense = name and getattr(cm.defenses, name)()
    poison = torch.arange(len(x), device=x.device) % 5 == 0 if eps == 1 else None

    def fast(bf16, seed):
        return cm.attack(
            model, defense, test=(x, y), eps=eps, controlled=poison, method=attack, seed=seed,
            bf16=bf16, **bench.quietly,
        )  # fmt: skip

    def plain(seed):
        with mock.patch.object(Surrogate, "shortcuts", Shortcuts()):
            return fast(False, seed)

    def left(found):
        right = cm.predict(model, defense, found, **bench.quietly) == y
        return float((right if poison is None else right[~poison]).float().mean())

    timings = bench.race([plain, *(partial(fast, bf16) for bf16 in bench.precisions)], left)
    row(case, *timings, ratios(timings), percents(*timings))
