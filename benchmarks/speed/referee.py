"""The share of a saved `evaluate` that goes to the referee's own copies, checks and files."""

from collections import Counter
from contextlib import ExitStack
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from unittest import mock

import countermove as cm
from speed.bench import header, row

WORK = {
    "Copies": ["referee.model.private_copy", "referee.defender.private_copy"],
    "Checks": ["referee.api.set_up", "referee.attacker.admit", "referee.outcome.fingerprint"],
    "Saving": ["store.journal.Journal.write", "referee.api.write_result"],
}
# The model, the budget, the inputs, and the defense
CASES = {
    "Static LeNet": ("LeNet", 0.3, 500, None),
    "Tent": ("digit_net", 0.1, 400, cm.defenses.Tent()),
    "MEMO": ("digit_net", 0.1, 10, cm.defenses.MEMO(flip=False)),
    "DANN": ("digit_net", 0.3, 200, cm.defenses.DANN(steps=200)),
}


def clocked(bench, function, kind, spent, inside):
    def run(*args, **keywords):
        began = bench.clock()
        inside.append(kind)
        try:
            return function(*args, **keywords)
        finally:
            inside.pop()
            spent[kind] += 0 if inside else bench.clock() - began

    return run


def measure(bench):
    header("Game", "Whole run, s", *WORK, "Together")
    for name in filter(bench.wants, CASES):
        spent, whole = profile(bench, *CASES[name])
        shares = [spent[kind] / whole for kind in WORK]
        row(name, f"{whole:.3g}", *(f"{share:.1%}" for share in [*shares, sum(shares)]))


def profile(bench, network, eps, count, defense):
    (model, data), spent, inside = bench.model(network), Counter(), []
    game = {"test": bench.data(data, "test", bench.scaled(count)), "eps": eps}
    source = bench.data(data, "train") if isinstance(defense, cm.defenses.DANN) else None
    with ExitStack() as stack, TemporaryDirectory() as out:
        for kind, names in WORK.items():
            for name in (f"countermove.{name}" for name in names):
                stack.enter_context(
                    mock.patch(name, clocked(bench, resolve_name(name), kind, spent, inside))
                )
        whole, _ = bench.timed(
            lambda _: cm.evaluate(model, defense, **game, source=source, out=out, **bench.quietly)
        )
    return spent, whole
