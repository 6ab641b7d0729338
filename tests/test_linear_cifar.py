"""Figures 4 and 7 of the paper on linear classifiers, at smoke scale."""

import math

import pytest
from PIL import Image

import countermove as cm
from countermove.training.loop import Trainer


def test_both_figures_share_their_models(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERMOVE_DATA", str(tmp_path / "data"))
    (curves,) = cm.papers.reproduce("linear-figure-4", tmp_path, scale="smoke").values()
    budgets = [level / 255 for level in (0, 32, 127, 255)]
    assert [(row["eps"], row["epoch"]) for row in curves.rows] == [
        (eps, epoch) for eps in budgets for epoch in (1, 2)
    ]
    # From one start, the attack raises the loss, which stays near that of a guess.
    first = [row["loss"] for row in curves.rows if row["epoch"] == 1]
    assert first[0] < first[1] < first[2]
    assert first == pytest.approx([math.log(10)] * 4, abs=0.3)

    monkeypatch.delattr(Trainer, "step")
    (pictures,) = cm.papers.reproduce("linear-figure-7", tmp_path, scale="smoke").values()
    assert len(pictures.rows) == 32
    for row in pictures.rows:
        assert row["largest_change"] == pytest.approx(row["eps"], abs=1e-6)
    assert Image.open(pictures.files[1]).format == "PNG"
    assert not (tmp_path / "data").exists()
