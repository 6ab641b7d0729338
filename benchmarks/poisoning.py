"""Poisoning test-batch BatchNorm on a ResNet-20: the default attack beside the published DIA.

The attacker owns 40 of each 200 clean CIFAR-10 images, unbounded. DIA gets as many gradient steps
as the default attack took.
"""

import argparse
from pathlib import Path

from subjects import ResNet20, hardware

import countermove as cm

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="holds cifar10_resnet20.npz")
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--defense", choices=["BatchNorm", "MedBN"], default="BatchNorm")
    parser.add_argument("--sees", choices=["batch", "own"], default="batch")
    parser.add_argument("--rounds", type=int, default=cm.attacks.Auto().rounds)
    options = parser.parse_args()

    model = cm.models.load_weights(ResNet20().eval(), options.weights / "cifar10_resnet20.npz")
    test = [values[: 200 * options.batches] for values in cm.data.cifar10("test")]
    defense = getattr(cm.defenses, options.defense)()

    def row(name, attack):
        result = cm.evaluate(
            model, defense, test=test, eps=1.0, controlled=0.2, sees=options.sees,
            attacks=[attack], trials=1, progress=False,
        )  # fmt: skip
        score = result.attacks[attack.name]
        steps = round(score.cost.gradients / len(test[0]))
        damage = 100 * (result.clean_accuracy - score.accuracy)
        cells = f"{steps} | {score.accuracy:.1%} | {damage:.1f} | {score.cost.seconds:.0f}"
        print(f"| {name} | {cells} |", flush=True)
        return steps

    print(hardware())
    print("| Attack | Steps a batch | Accuracy left | Points lost | Seconds |\n" + "|---" * 5 + "|")
    row("`dia`", cm.attacks.DIA(steps=row("`auto`", cm.attacks.Auto(rounds=options.rounds))))
