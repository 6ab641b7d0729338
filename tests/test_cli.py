"""The command."""

import json
import re
import subprocess
import sys
from importlib.metadata import requires

import pytest
import torch
from typer.testing import CliRunner

import countermove as cm
from countermove.attacks import FPAM, JFPAM, Auto, Transfer
from countermove.cli import app, demo


def test_help_does_not_import_torch():
    script = (
        "import sys; from countermove.cli import app; "
        "app(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"demo" in done.stdout


def test_dependencies_have_lower_bounds_only():
    assert not [
        line for line in requires("countermove") if re.search("==|<|~=", line.split(";")[0])
    ]


def test_the_shipped_digits():
    x, y = cm.data.digits()
    assert (x.shape, float(x.min()), float(x.max())) == ((5000, 1, 28, 28), 0, 1)
    assert torch.bincount(y).tolist() == [500] * 10
    assert len(y[:50].unique()) == 10


@pytest.fixture
def _small_demo(monkeypatch):
    attacks = Transfer(steps=5), FPAM(rounds=1, steps=5), JFPAM(rounds=1), Auto(steps=10, rounds=2)
    for name, value in {"TEST_DIGITS": 50, "STEPS": 40, "TRIALS": 1, "ATTACKS": attacks}.items():
        monkeypatch.setattr(demo, name, value)


@pytest.mark.usefixtures("_small_demo")
def test_demo_prints_the_same_figures_as_a_table_and_as_json(tmp_path):
    words = "demo", "--out", str(tmp_path)
    table, as_json = (CliRunner().invoke(app, [*words, *flags]) for flags in ([], ["--json"]))
    result = json.loads(as_json.stdout)
    assert result["robust_accuracy"] < result["clean_accuracy"] - 0.3
    text = " ".join(table.stdout.split())
    assert f"keeps {result['robust_accuracy']:.1%}" in text
    assert f"the paper's FPAM {result['attacks']['fpam']['accuracy']:.1%}" in text
    assert f"blind to the batch {result['controls']['blind']['accuracy']:.1%}" in text
