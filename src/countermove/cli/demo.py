"""`countermove demo`: the whole game on the digits that ship in the package."""

from rich.console import Console

from countermove.attacks import FPAM, JFPAM, Auto, Transfer
from countermove.data import digits
from countermove.defenses import DANN, Retrain
from countermove.models import digit_net
from countermove.progress import say, showing
from countermove.referee.api import evaluate
from countermove.referee.result import Result, score_table
from countermove.runtime.device import choose_device
from countermove.runtime.seeds import Seed, seeded

TEST_DIGITS = 1000
STEPS = 800
ATTACKS = (Transfer(), FPAM(rounds=3), JFPAM(rounds=40), Auto(steps=50, rounds=10))
TRIALS = 2

_LABELS = {
    "transfer": "DANN, the paper's transfer attack",
    "fpam": "DANN, the paper's FPAM",
    "jfpam": "DANN, the paper's J-FPAM",
    "auto": "DANN, countermove's attack",
}


def run(seed: int) -> Result:
    device = choose_device(None)
    x, y = (values.to(device) for values in digits())
    test, source = (x[:TEST_DIGITS], y[:TEST_DIGITS]), (x[TEST_DIGITS:], y[TEST_DIGITS:])
    with showing(True):
        say(f"Training on {len(source[0])} digits, then attacking {TEST_DIGITS} others.")
        with seeded(Seed(seed).child("training")):
            model = Retrain(steps=STEPS)(digit_net().to(device), test[0], source)
        defense = DANN(steps=STEPS)
        return evaluate(
            model,
            defense,
            test=test,
            source=source,
            eps=0.3,
            attacks=ATTACKS,
            trials=TRIALS,
            seed=seed,
        )


def show(result: Result) -> None:
    console = Console(highlight=False, markup=False)
    sections = [
        [("Static model under attack (control)", result.controls["static"])],
        [(label, result.attacks[name]) for name, label in _LABELS.items()],
        [("DANN blind to the batch (control)", result.controls["blind"])],
    ]
    console.print(score_table(sections))
    console.print(result.verdict)
    for flag in result.flags:
        console.print(f"Flag {flag.code}: {flag.message}")
