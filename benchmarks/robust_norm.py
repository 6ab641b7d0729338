"""RobustNorm beside test-batch BatchNorm and MedBN, on a ResNet-20 and shifted CIFAR-10."""

import argparse
import time
from itertools import product
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F
from subjects import ResNet20, hardware

import countermove as cm
from countermove.attacks import PRESETS
from countermove.data.generators import fog

DEFENSES = {
    "Static": None,
    "BatchNorm": cm.defenses.BatchNorm(),
    "MedBN": cm.defenses.MedBN(),
    "RobustNorm": cm.defenses.RobustNorm(),
}


def blur(x):
    taps = torch.exp(-torch.arange(-4.0, 5).square() / 2)
    kernel = taps.outer(taps) / taps.sum() ** 2
    return F.conv2d(F.pad(x, [4] * 4, mode="replicate"), kernel.expand(3, 1, 9, 9), groups=3)


def noise(x):
    return x + 0.1 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


SHIFTS = {
    "clean": lambda x: x,
    "fog": lambda x: fog(x, 5),
    "contrast": lambda x: x.mean((2, 3), keepdim=True).lerp(x, 0.15),
    "noise": noise,
    "blur": blur,
}


def leak(view):
    """RobustNorm rests on no row reaching another. Seek any leak with the poison that moves
    statistics most: the ends of the range, a chessboard and copies of one input."""
    owned, x = view.owned, view.x
    board = (sum(torch.meshgrid(*map(torch.arange, x.shape[2:]), indexing="ij")) % 2).to(x)
    goals = torch.zeros_like(x), torch.ones_like(x), board.expand_as(x), x[owned][:1].expand_as(x)
    plain, *poisoned = (view.glance(view.ball.project(goal), fixed=0) for goal in (x, *goals))
    leak.largest = max(float((each.logits - plain.logits)[~owned].abs().max()) for each in poisoned)
    return min(poisoned, key=lambda each: each.accuracy).batch


def shifted(name, count):
    x, y = (values[:count] for values in cm.data.cifar10("test"))
    return SHIFTS[name](x).clamp(0, 1), y


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def unpoisoned(model, options):
    row("Shift", *DEFENSES)
    for name in options.shifts:
        x, y = shifted(name, options.inputs)
        labels = (cm.predict(model, each, x, progress=False) for each in DEFENSES.values())
        row(name, *(f"{(each == y).float().mean():.2%}" for each in labels))


def poisoned(model, options):
    row("Shift", "Share", "Budget", "Defense", "Unpoisoned", "Poisoned", "Largest leak", "Flags")
    cells = product(options.shifts, options.shares, options.budgets, options.defenses)
    for name, share, eps, defense in cells:
        result = cm.evaluate(
            model, DEFENSES[defense], test=shifted(name, options.inputs), eps=eps, controlled=share,
            attacks=[PRESETS[options.attacks], leak], trials=1, progress=False,
        )  # fmt: skip
        figures = f"{result.clean_accuracy:.1%}", f"{result.robust_accuracy:.1%}"
        flags = " ".join(flag.code for flag in result.flags)
        row(name, f"{share:.0%}", eps, defense, *figures, f"{leak.largest:.2g}", flags)


def evaded(model, options):
    """The attacker owns every input, and so the statistics that each is normalised with."""
    row("Shift", "Budget", "Clean", "Attacked", "Static, attacked")
    for name, eps in product(options.shifts, options.budgets):
        result = cm.evaluate(
            model, DEFENSES["RobustNorm"], test=shifted(name, options.inputs), eps=eps,
            attacks=options.attacks, trials=1, progress=False,
        )  # fmt: skip
        figures = result.clean_accuracy, result.robust_accuracy, result.controls["static"].accuracy
        row(name, eps, *(f"{figure:.1%}" for figure in figures))


def timed(model, options):
    """Medians of seven turns each, after one to warm up."""
    x, times = shifted("fog", options.inputs)[0], {name: [] for name in DEFENSES}
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    for _, name in product(range(8), DEFENSES):
        began = clock()
        cm.predict(model, DEFENSES[name], x, progress=False)
        times[name].append(clock() - began)
    row(*DEFENSES)
    row(*(f"{median(each[1:]):.3f} s" for each in times.values()))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (unpoisoned, poisoned, evaded, timed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="holds cifar10_resnet20.npz")
    parser.add_argument("table", choices=tables)
    parser.add_argument("--inputs", type=int, default=200)
    parser.add_argument("--shifts", nargs="+", choices=SHIFTS, default=["fog", "contrast", "noise"])
    parser.add_argument("--shares", nargs="+", type=float, default=[0.05, 0.2, 0.4])
    parser.add_argument("--budgets", nargs="+", default=["1", "8/255"])
    parser.add_argument("--defenses", nargs="+", choices=DEFENSES, default=["RobustNorm"])
    parser.add_argument("--attacks", choices=PRESETS, default="thorough")
    options = parser.parse_args()

    print(hardware())
    model = cm.models.load_weights(ResNet20().eval(), options.weights / "cifar10_resnet20.npz")
    tables[options.table](model, options)
