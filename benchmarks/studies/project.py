"""A user's folder with a study in it, and ways to run that study and compare what comes of it."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import countermove as cm

MINE = """
import torch

def adapt(model, x, source):
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.01 * torch.randn_like(weight)
    return model.train()
"""
STUDY = """
model = "nets.py:net"
weights = "net.pt"
test = "test.npz"
defense = ["none", "tent", "mine.py:adapt"]
eps = [0.05, 0.1]
attacks = "quick"
seed = [0, 1]
"""


def write_project(folder: Path) -> Path:
    x, y = cm.data.digits()
    torch.manual_seed(0)
    model = cm.defenses.Retrain(steps=300)(cm.models.small_digit_net(), x, (x[1000:], y[1000:]))
    folder.mkdir()
    torch.save(model.state_dict(), folder / "net.pt")
    np.savez(folder / "test.npz", x=x[:32].numpy(), y=y[:32].numpy())
    (folder / "nets.py").write_text("from countermove.models import small_digit_net as net\n")
    (folder / "mine.py").write_text(MINE)
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


def start(file: Path, out: Path, *options: str) -> subprocess.Popen:
    words = sys.executable, "-m", "countermove", "study", file, "--out", out, "--quiet", *options
    return subprocess.Popen(words, stdout=subprocess.DEVNULL)


def done(out: Path) -> int:
    return len(list(out.glob("cells/*/.finished")))


def results(out: Path) -> dict:
    """All that the study has stored, but for how long things took."""

    def timeless(pairs):
        return {key: value for key, value in pairs if "seconds" not in key}

    with (out / "summary.csv").open() as file:
        found = {"summary": [timeless(row.items()) for row in csv.DictReader(file)]}
    for cell in out.glob("cells/*"):
        found[cell.name] = (
            json.loads((cell / "result.json").read_text(), object_pairs_hook=timeless),
            (cell / "adversarial.safetensors").read_bytes(),
            sorted(path.name for path in cell.iterdir()),
        )
    return found
