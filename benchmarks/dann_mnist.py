"""DANN on MNIST at L∞ 0.3, as a plain user function and built in, under `evaluate`."""

import argparse
import time

import torch
from subjects import hardware, plain_dann

import countermove as cm

DEFENSES = {"plain": plain_dann, "built-in": cm.defenses.DANN()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--defense", choices=DEFENSES, default="plain")
    parser.add_argument("--attacks", nargs="+", help="method names, in place of the default set")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    source = cm.data.mnist("train")
    test = [values[:1000] for values in cm.data.mnist("test")]
    torch.manual_seed(options.seed)
    model = cm.defenses.Retrain()(cm.models.digit_net(), test[0], source)

    began = time.perf_counter()
    result = cm.evaluate(
        model, DEFENSES[options.defense], test=test, source=source, eps=0.3,
        attacks=options.attacks or "standard", seed=options.seed, progress=True,
    )  # fmt: skip
    print(hardware(), result, f"{time.perf_counter() - began:.0f} s in all", sep="\n")
    for name, score in result.attacks.items():
        rounds, trials = (" ".join(f"{a:.1%}" for a in run) for run in (score.rounds, score.trials))
        print(f"{name}: rounds {rounds or 'none'}; trials {trials}")
