"""`countermove demo`: the whole game on the digits that ship in the package."""

from pathlib import Path

from rich.console import Console

from countermove.attacks import FPAM, JFPAM, Auto, Transfer
from countermove.data.sets import NAMED
from countermove.defenses import DANN, Retrain
from countermove.models import small_digit_net
from countermove.progress import say, showing
from countermove.referee.api import evaluate
from countermove.referee.result import Result
from countermove.report.tables import score_table
from countermove.runtime.device import choose_device
from countermove.runtime.seeds import Seed, seeded

TEST_DIGITS = 500
STEPS = 400
ATTACKS = (Transfer(), FPAM(rounds=2), JFPAM(rounds=30), Auto(steps=50, rounds=6, patience=2))
TRIALS = 3

_LABELS = {
    "transfer": "DANN, the paper's transfer attack",
    "fpam": "DANN, the paper's FPAM",
    "jfpam": "DANN, the paper's J-FPAM",
    "auto": "DANN, countermove's attack",
}


def run(seed: int, out: Path | None) -> Result:
    device = choose_device(None)
    xs, ys = (values.to(device) for values in NAMED["digits"]("train"))
    x, y = (values[:TEST_DIGITS] for values in NAMED["digits"]("test"))
    with showing(True):
        say(f"Training on {len(xs)} digits, then attacking {len(x)} others.")
        with seeded(Seed(seed).child("training")):
            model = Retrain(steps=STEPS)(small_digit_net().to(device), x, (xs, ys))
        return evaluate(
            model,
            DANN(steps=STEPS, minibatch=32, lr=0.008, reversal=0.3),
            test=(x, y),
            source=(xs, ys),
            eps=0.3,
            attacks=ATTACKS,
            trials=TRIALS,
            seed=seed,
            out=out,
            command=f"countermove demo --seed {seed}",
        )


def show(result: Result) -> None:
    scores = [
        ("DANN, no attack", result.clean),
        *((label, result.attacks[name]) for name, label in _LABELS.items()),
        ("Control: static model under attack", result.controls["static"]),
        ("Control: DANN blind to the batch", result.controls["blind"]),
    ]
    Console().print(result.shown(score_table(scores)))
