"""DENT on an adversarially trained CIFAR-10 network: its gain under transfer, and what is left."""

import argparse
from pathlib import Path

from subjects import hardware

import countermove as cm

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="of cm.models.cifar_net, trained at 8/255")
    parser.add_argument("--inputs", type=int, default=384)
    options = parser.parse_args()

    model = cm.models.load_weights(cm.models.cifar_net(), options.weights).eval()
    test = [values[: options.inputs] for values in cm.data.cifar10("test")]

    def published(view):
        """As in DENT's paper: APGD on the static model, which leaves an input once it falls."""
        return cm.attack(view.model, test=(view.x, view.y), eps=view.threat.eps, method="apgd")

    result = cm.evaluate(
        model, cm.defenses.DENT(), test=test, eps="8/255", attacks=[published, "transfer", "auto"],
        trials=1, progress=True,
    )  # fmt: skip
    print(hardware(), result, sep="\n")
