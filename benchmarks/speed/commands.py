"""Every command in a new process: CPU seconds and peak memory, on a small and a large input."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from speed.bench import header, row

VIT = "--model subjects:DigitViT --weights ViT/weights.safetensors"
TABLE = "--model subjects:table_net --weights table/weights.safetensors"
GAME = "--defense tent --eps 0.05 --attacks quick"
# Each command, with its smaller size. Some read what an earlier one wrote
CASES = {
    "predict, PNG files": (f"predict images-{{n}} {VIT} --defense tent --out i{{n}}.csv", 1000),
    "predict, CSV": (f"predict rows-{{n}}.csv {TABLE} --defense tent --out r{{n}}.csv", 5000),
    "evaluate, PNG files": (f"evaluate --test images-{{n}} {VIT} {GAME} --out vit-{{n}}", 100),
    "evaluate, CSV": (f"evaluate --test rows-{{n}}.csv {TABLE} {GAME} --out table-{{n}}", 500),
    "report": ("report vit-{n} --out {n}.html", 100),
    "train, PNG files": (f"train --data images-{{n}} {VIT} --epochs 2 --out v{{n}}", 1000),
    "train, CSV": (f"train --data rows-{{n}}.csv {TABLE} --method pgd --eps 0.05 --epochs 2 "
                   "--out t{n}", 5000),
    "study, cells": ("study {n}.toml --out study-{n}", 3),
    "data fog": ("data fog --severity 5 --of {set} --out fog-{n}.npz", 1),
    "data mnist-m": ("data mnist-m --photos photos --of {digits} --out m-{n}.npz", 1),
    "data verify": ("data verify", 0),
    "reproduce": ("reproduce theorem-1 linear-figure-2 --scale {scale} --out paper-{n}", 1),
    "--help": ("--help", 0),
    "demo": ("demo", 0),
}  # fmt: skip
SIZES = (
    {"set": "cifar10", "digits": "mnist", "scale": "smoke"},
    {"set": "cifar10:train", "digits": "mnist:train", "scale": "paper"},
)
STUDY = """model = "subjects:table_net"
weights = "table/weights.safetensors"
test = "rows-500.csv"
eps = 0.05
attacks = "pgd"
seed = {seeds}
"""
# A child of this process would start from its peak memory, so a small one stands between
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.1f}", used.ru_maxrss // 2**10)
"""


def prepare(bench, folder):
    for name in "ViT", "table":
        bench.model(name)
        (folder / name).symlink_to(bench.cache.resolve() / name)
    x, y = (values.cpu() for values in bench.data("mnist", "test"))
    for count in 100, 1000, 10_000:
        for index in range(count):
            path = folder / f"images-{count}" / str(int(y[index])) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * x[index, 0]).round().byte().numpy()).save(path)
    table = np.column_stack([values.cpu() for values in bench.data("table", "test")])
    names = ",".join([*(f"f{column}" for column in range(60)), "label"])
    for count in 500, 5000, 50_000:
        np.savetxt(
            folder / f"rows-{count}.csv", table[:count], "%g", ",", header=names, comments=""
        )
    for count in 3, 30:
        (folder / f"{count}.toml").write_text(STUDY.format(seeds=list(range(count))))
    (folder / "photos").mkdir()
    for index, image in enumerate(bench.data("cifar10", "test", 30)[0].cpu()):
        photo = Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy())
        photo.resize((480, 320)).save(folder / "photos" / f"{index}.jpg")


def cost(words, folder):
    command = [sys.executable, "-c", METER, sys.executable, "-m", "countermove", *words.split()]
    return subprocess.check_output(command, cwd=folder, text=True).split()


def measure(bench):
    header("Command", "Size", "Seconds", "MB")
    with TemporaryDirectory() as folder:
        prepare(bench, Path(folder))
        for name in filter(bench.wants, CASES):
            words, size = CASES[name]
            sizes = dict(zip((size, 10 * size), SIZES, strict=True))  # One alone, for a size of 0
            costs = [cost(words.format(n=n, **more), folder) for n, more in sizes.items()]
            shown = ", ".join(map(str, sizes)) if size > 1 else ""
            row(name, shown, *map(", ".join, zip(*costs, strict=True)))
