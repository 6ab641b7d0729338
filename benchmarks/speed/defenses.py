"""Every defense on a transformer and on a table: seconds at one size, and at ten times that."""

from functools import partial

import countermove as cm
from countermove import defenses
from speed.bench import header, row

EPS = 0.05
SHORT = {"steps": 20}
HARDENING = SHORT | {"eps": EPS, "attack_steps": 2, "minibatch": 32}
POOL = {"eps": EPS, "copies": 1, "attack_steps": 2, "neighbours": 128, "epochs": 4}
# The defense, and the smaller number of inputs for `evaluate`. `predict` gets ten times as many
CASES = {
    "None": (None, 30),
    **{
        name: (getattr(defenses, name)(), 30)
        for name in ("BatchNorm", "MedBN", "RobustNorm", "Tent", "EATA", "SAR", "DENT")
    },
    "CoTTA": (defenses.CoTTA(flip=False), 10),
    "MEMO": (defenses.MEMO(flip=False), 1),
    "TTT": (defenses.TTT(augment=False), 1),
    "OnlineTTT": (defenses.OnlineTTT(augment=False), 1),
    "RMC": (defenses.RMC(**POOL), 1),
    **{name: (getattr(defenses, name)(**SHORT), 30) for name in ("Retrain", "DANN", "VAT")},
    **{name: (getattr(defenses, name)(**HARDENING), 10) for name in ("UAT", "TLDR")},
}


def measure(bench):
    header("Model, defense", "Inputs", "`predict`, s", "Inputs", "`evaluate`, s")
    for network in "ViT", "table":
        for name, case in CASES.items():
            if bench.wants(label := f"{network}, {name},"):
                try:
                    row(label[:-1], *cells(bench, network, *case))
                except cm.InputError as refusal:
                    row(label[:-1], refusal)


def cells(bench, network, defense, count):
    model, data = bench.model(network)
    (x, y), shared = bench.data(data, "test"), {"source": bench.data(data, "train", 5000)}
    shared |= bench.quietly
    served = "maximin" if getattr(defense, "default_game", None) == "minimax" else None

    def predict(count, seed):
        return cm.predict(model, defense, x[:count], game=served, seed=seed, **shared)

    def evaluate(count, seed):
        test = x[:count], y[:count]
        return cm.evaluate(model, defense, test=test, eps=EPS, attacks="quick", **shared)

    predict(1 + (count > 1), 0)  # The first call pays for imports, and for RMC's pool
    for run, size in (predict, 10 * count), (evaluate, count):
        seconds = [bench.timed(partial(run, size * times))[0] for times in (1, 10)]
        yield f"{size}, {10 * size}"
        yield ", ".join(f"{each:.3g}" for each in seconds)
