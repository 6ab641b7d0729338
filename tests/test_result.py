"""The result: its interval, its text and its files."""

import json

import numpy as np
import pytest
from conftest import identity
from scipy.stats import binomtest

import countermove as cm
from countermove.referee.interval import interval


@pytest.fixture
def result(linear):
    source = linear.x, linear.y
    return cm.evaluate(
        linear.model, identity, **linear.game, eps=0.6, source=source, attacks="quick"
    )


@pytest.mark.parametrize("correct", [0, 1, 37, 100])
def test_with_equal_trials_the_interval_is_wilsons(correct):
    expected = binomtest(correct, 100).proportion_ci(method="wilson")
    assert interval([correct / 100] * 3, 100) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_interval_covers_a_random_defender():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(500):
        difficulty = rng.random(400)
        trials = [float((difficulty < rng.normal(0.4, 0.05)).mean()) for _ in range(3)]
        low, high = interval(trials, 400)
        covered += low <= 0.4 <= high
    assert 0.93 <= covered / 500 < 1


def test_a_result_opens_whole(result, tmp_path):
    result.save(tmp_path / "new" / "folder")
    assert cm.load_result(tmp_path / "new" / "folder") == result
    stored = json.loads((tmp_path / "new" / "folder" / "result.json").read_bytes())
    assert (stored["format"], stored["robust_accuracy"]) == (1, result.robust_accuracy)
    assert {"countermove", "torch"} <= set(stored["versions"])


def test_another_result_is_never_overwritten(result, tmp_path):
    result.save(tmp_path)
    result.save(tmp_path)
    with pytest.raises(cm.InputError, match="different result"):
        result.model_copy(update={"robust_accuracy": 1.0}).save(tmp_path)
    assert cm.load_result(tmp_path) == result


def test_unreadable_and_newer_results_are_refused(result, tmp_path):
    with pytest.raises(cm.InputError, match="no readable result"):
        cm.load_result(tmp_path)
    result.model_copy(update={"format": 99}).save(tmp_path)
    with pytest.raises(cm.InputError, match="newer"):
        cm.load_result(tmp_path)


def test_a_result_prints_as_a_table_and_a_verdict(result):
    text = " ".join(str(result).split())
    assert f"attack: auto {result.robust_accuracy:.1%}" in text
    assert "control: blind" in text
    assert result.verdict in text
