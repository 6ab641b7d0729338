"""RobustRefit beside the best static model that the same compute trains.

F is one of the leaderboard's hardened models: run leaderboard/train.sh first.
"""

import argparse
import copy
import time
from pathlib import Path

import torch
from subjects import hardware

import countermove as cm
from countermove.attacks import PRESETS
from countermove.papers.adaptation.estimates import paired_gain

MODELS = Path(__file__).parent.parent / "leaderboard/models"
SETS = {"mnist": (cm.models.small_digit_net, 0.3), "cifar10": (cm.models.cifar_net, 8 / 255)}


def rivals(model, refit, x, source):
    """F, F trained on for longer than the refit takes, and that one behind published warps."""
    torch.manual_seed(0)
    longer = refit.model_copy(update={"steps": 2 * refit.steps, "test_weight": 0, "reach": 0})
    longer = longer(copy.deepcopy(model), x, source)
    return {"F": model, "F, trained on": longer, "The same, public warps": refit(longer, x)}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def right(result):
    return (result.predictions == result.labels).double().mean(0).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=SETS)
    parser.add_argument("out", type=Path, help="keeps the runs, and resumes them")
    parser.add_argument("--inputs", type=int, default=1000)
    parser.add_argument("--attacks", choices=PRESETS, default="thorough")
    options = parser.parse_args()

    (make, eps), read = SETS[options.data], getattr(cm.data, options.data)
    model = cm.models.load_weights(make(), MODELS / f"{options.data}-hardened/weights.safetensors")
    test, source = [values[: options.inputs] for values in read("test")], read("train")
    refit = cm.defenses.RobustRefit(eps=eps)

    def scored(name, model, defense=None, attacks=options.attacks, **keywords):
        out = options.out / name
        return cm.evaluate(model, defense, test=test, eps=eps, attacks=attacks, out=out, **keywords)

    print(hardware())
    row("Defender", "Clean", "Robust", "Gain", "Blind", "Seconds a batch", "Flags")
    # The standard attack can only flatter a rival.
    static = {
        name: scored(name, rival, attacks="standard")
        for name, rival in rivals(model.eval(), refit, test[0], source).items()
    }
    for name, result in static.items():
        row(name, f"{result.clean_accuracy:.1%}", f"{result.robust_accuracy:.1%}", *[""] * 4)
    best = max(static.values(), key=lambda result: result.robust_accuracy)
    for name, data in {"RobustRefit, no D": None, "RobustRefit": source}.items():
        result = scored(name, model, refit, source=data, trials=5)
        began = time.process_time()
        cm.predict(model, refit, test[0], source=data, progress=False)
        blind = f"{result.controls['blind'].accuracy:.1%}" if data else ""
        row(
            *(name, f"{result.clean_accuracy:.1%}", f"{result.robust_accuracy:.1%}"),
            *(paired_gain(right(result), right(best)), blind, f"{time.process_time() - began:.1f}"),
            " ".join(flag.code for flag in result.flags),
        )
