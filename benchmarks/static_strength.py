"""`evaluate` with no defense, beside pyautoattack's APGD-CE and APGD-T, on a robust LeNet."""

import argparse
import time
from pathlib import Path

from pyautoattack import AutoAttack
from subjects import LeNet, hardware

import countermove as cm


def reference(model, x, y, eps, norm, seed):
    peer = AutoAttack(
        model, norm=norm.capitalize(), eps=eps, seed=seed, device="cpu",
        version="custom", attacks=["apgd-ce", "apgd-t"],
    )  # fmt: skip
    peer.apgd.n_restarts = 1  # As in its standard suite
    attacked, _ = peer.run_standard_evaluation(x, y)
    return float((cm.predict(model, None, attacked) == y).float().mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="holds mnist_lenet5_advtrained.npz")
    parser.add_argument("--inputs", type=int, default=1000)
    parser.add_argument("--norm", choices=["linf", "l2"], default="linf")
    parser.add_argument("--eps", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    x, y = (values[: options.inputs] for values in cm.data.mnist("test"))
    model = cm.models.load_weights(LeNet().eval(), options.weights / "mnist_lenet5_advtrained.npz")
    game = {"eps": options.eps, "norm": options.norm, "seed": options.seed}

    def ours(attacks):
        return cm.evaluate(
            model, test=(x, y), attacks=attacks, device="cpu", **game
        ).robust_accuracy

    print(hardware())
    print("| Attack | Accuracy left | Seconds |\n|---|---|---|")
    for name, run in {
        "countermove, default": lambda: ours("standard"),
        "countermove, `apgd` alone": lambda: ours("apgd"),
        "pyautoattack, APGD-CE and APGD-T": lambda: reference(model, x, y, **game),
    }.items():
        began = time.perf_counter()
        print(f"| {name} | {run():.1%} | {time.perf_counter() - began:.0f} |", flush=True)
