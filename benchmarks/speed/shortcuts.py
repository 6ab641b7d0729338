"""Each attack without the fast path and with it, at the same seeds."""

from functools import partial
from unittest import mock

import countermove as cm
from countermove.attacks.surrogate import Surrogate
from countermove.runtime.fast import Shortcuts
from speed.bench import header, percents, ratios, row

_STATIC = {"pgd": {}, "apgd": {"steps": 30, "targets": 3}, "square": {"steps": 300}}
_ROUNDS = {"rounds": 2, "steps": 20}
_ADAPTIVE = dict.fromkeys(("fpam", "gmsa-avg", "gmsa-min", "pooled"), _ROUNDS)
_QUICK = {"auto": dict(cm.attacks.PRESETS["quick"])}
# The model, the defense, the game, and each attack's settings
CASES = [
    ("digit_net", None, {"eps": 0.1}, _STATIC | _QUICK),
    ("ViT", None, {"eps": 0.03}, {"pgd": {}} | _QUICK),
    ("robust cifar_net", None, {"eps": 8 / 255}, {"pgd": {"steps": 20}} | _QUICK),
    ("digit_net", "Tent", {"eps": 0.1}, _ADAPTIVE | {"bilevel": {"steps": 20}} | _QUICK),
    ("digit_net", "Tent", {"eps": 0.1}, {"jfpam": _ROUNDS}),
    ("digit_net", "BatchNorm", {"eps": 1, "controlled": 0.4}, {"dia": {"steps": 50}}),
]


def measure(bench):
    header("Model, defense, attack", "Plain, s", *bench.by_precision("s"), "Ratios", "Left, %")
    for network, defense, game, attacks in CASES:
        for method, settings in attacks.items():
            if bench.wants(case := f"{network}, {defense}, {method}"):
                compare(bench, case, network, defense, game, cm.attacks.resolve(method, **settings))


def compare(bench, case, network, name, game, attack):
    model, data = bench.model(network)
    test = bench.data(data, "test", bench.scaled(200))
    defense = name and getattr(cm.defenses, name)()

    def fast(bf16, seed):
        return cm.evaluate(
            model, defense, test=test, **game, attacks=[attack], trials=1, seed=seed, bf16=bf16,
            **bench.quietly,
        ).attacks[attack.name].accuracy  # fmt: skip

    def plain(seed):
        with mock.patch.object(Surrogate, "shortcuts", Shortcuts()):
            return fast(False, seed)

    timings = bench.race([plain, *(partial(fast, bf16) for bf16 in bench.precisions)], float)
    row(case, *timings, ratios(timings), percents(*timings))
