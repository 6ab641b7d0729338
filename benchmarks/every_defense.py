"""The default attack beside transfer, FPAM and both GMSAs, on every built-in defense.

It runs on the digits that ship in the package. The defenses that train are cut down to seconds a
run, and the budgets leave some accuracy, so that a weaker attack would show.
"""

import argparse

import torch
from subjects import hardware

import countermove as cm
from countermove import attacks, defenses

SHORT = {"steps": 200, "lr": 0.01}
RMC = defenses.RMC(
    eps=0.1, copies=1, attack_steps=10, neighbours=64, minibatch=64, lr=1e-3, epochs=8
)
# The defense, the budget, the number of inputs, and the batch size if not its own
CASES = {
    "BatchNorm": (defenses.BatchNorm(), 0.1, 200, 100),
    "MedBN": (defenses.MedBN(), 0.1, 100, 100),
    "Tent": (defenses.Tent(), 0.1, 200, 100),
    "EATA": (defenses.EATA(), 0.1, 128, None),
    "SAR": (defenses.SAR(), 0.1, 128, None),
    "CoTTA": (defenses.CoTTA(flip=False, views=8), 0.1, 32, None),
    "DENT": (defenses.DENT(), 0.1, 128, None),
    "MEMO": (defenses.MEMO(flip=False), 0.1, 20, None),
    "RMC": (RMC, 0.1, 20, None),
    "Retrain": (defenses.Retrain(**SHORT), 0.15, 200, None),
    "DANN": (defenses.DANN(**SHORT), 0.2, 200, None),
    "TLDR": (defenses.TLDR(eps=0.2, attack_steps=2, minibatch=32, **SHORT), 0.2, 64, None),
}
LINEUP = [
    attacks.Transfer(),
    *(kind(rounds=5) for kind in (attacks.FPAM, attacks.GMSAAvg, attacks.GMSAMin)),
    attacks.Auto(),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()

    x, y = cm.data.digits()
    source = x[1000:], y[1000:]
    torch.manual_seed(0)
    model = defenses.Retrain(steps=500)(cm.models.small_digit_net(), x, source)

    print(hardware())
    names = " | ".join(f"`{attack.name}`" for attack in LINEUP)
    print(f"| Defense | ε | Inputs | Clean | {names} | Static |\n" + "|---" * 10 + "|")
    for name in options.only:
        defense, eps, count, batch_size = CASES[name]
        result = cm.evaluate(
            model, defense, test=(x[:count], y[:count]), source=source, eps=eps,
            batch_size=batch_size, attacks=LINEUP, progress=False,
        )  # fmt: skip
        scores = [result.attacks[attack.name] for attack in LINEUP]
        cells = (f"{100 * score.accuracy:.1f} ({score.cost.seconds:.0f} s)" for score in scores)
        static = result.controls["static"].accuracy
        print(
            f"| {name} | {eps} | {count} | {100 * result.clean_accuracy:.1f} "
            f"| {' | '.join(cells)} | {100 * static:.1f} |",
            flush=True,
        )
