"""The default attack finds out what it faces, says what it ran, and heeds a time limit."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from conftest import codes, identity, play

import countermove as cm
from countermove.runtime import clock, effort

BRIEF = cm.attacks.Auto(steps=10, rounds=4, patience=1, targets=1, queries=0)


def shifted(model, by):
    return lambda batch: model(batch + by)


KINDS = {
    "plain": (identity, ""),
    "random": (lambda model, x, source: shifted(model, 0.2 * torch.randn(20)), "random"),
    "coupled": (lambda model, x, source: shifted(model, -x.mean(0)), "coupled"),
    "both": (
        lambda model, x, source: shifted(model, 0.2 * torch.randn(20) - x.mean(0)),
        "random coupled",
    ),
    "stateful": (lambda model, x, source, state: (model, None), "stateful"),
}


@pytest.mark.parametrize(("defense", "kind"), KINDS.values(), ids=KINDS)
def test_it_finds_out_what_kind_of_defense_it_faces(linear, defense, kind):
    result = play(linear, defense, attacks=[BRIEF], trials=1)
    plan = result.attacks["auto"].plan
    assert plan.findings == {name: name in kind for name in ("random", "coupled", "stateful")}
    assert plan.stages[0].name == "pooled"
    assert all(stage.why in result.to_html() for stage in plan.stages)


def test_the_gains_add_up_and_it_stops_when_none_gains(linear):
    result = play(linear, identity, trials=1, attacks=["auto"])
    plan = result.attacks["auto"].plan
    lost = result.clean_accuracy - linear.robust_accuracy(0.6)
    assert sum(stage.gain for stage in plan.stages) == pytest.approx(lost, abs=1e-6)
    assert plan.endings == ["none was gaining"]
    assert plan.stages[0].tries <= 3


def test_one_lucky_draw_does_not_end_it(linear):
    def moody(model, x, source):
        """Half the time it is F, and else it looks only at what F's attack spares."""
        return model if torch.rand(()) < 0.5 else (lambda batch: model(batch * (batch.abs() < 3)))

    result = play(linear, moody, eps=3, attacks=[BRIEF], trials=8)
    assert result.robust_accuracy < 0.05


@pytest.mark.parametrize("method", ["auto", "gmsa-min", "fpam", "square"])
@pytest.mark.parametrize("game", ["maximin", "minimax"])
def test_a_time_limit_caps_the_spending_and_is_flagged(linear, monkeypatch, method, game):
    ticks = itertools.count()
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    result = play(
        linear,
        KINDS["both"][0],
        game=game,
        batch_size=50,
        attacks=[method],
        time_limit=100,
        trials=1,
    )
    assert next(ticks) < 100 + 400
    assert result.attacks[method].cost.gradients < 200 * 100
    assert result.robust_accuracy < result.clean_accuracy - 0.05
    assert "time-limit" in codes(result)


def test_a_limit_that_is_not_reached_changes_nothing(linear):
    free, capped = (
        play(linear, KINDS["both"][0], attacks=[BRIEF], time_limit=limit) for limit in (None, 1e4)
    )
    assert capped.adversarial.equal(free.adversarial)
    assert codes(capped) == codes(free)


def test_a_defense_that_is_slow_outside_torch_is_run_sparingly(linear, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(effort, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def taking(seconds):
        def defense(model, x, source):
            now[0] += seconds
            return KINDS["both"][0](model, x, source)

        return play(linear, defense, attacks=[BRIEF], trials=1).attacks["auto"].cost.defense_runs

    assert taking(9) < 20 < 50 < taking(0)


def test_a_guard_that_sleeps_while_the_model_is_sure_is_put_to_sleep(linear):
    def dozing(model, x, source):
        """In doubt, it looks the clean inputs up. That leaves an attacker nothing."""
        if model(x).softmax(1).amax(1).mean() > 0.98:
            return model
        return lambda batch: model(batch + (nearest(batch) - batch).detach())

    def nearest(batch):
        return linear.x[torch.cdist(batch, linear.x).argmin(1)]

    result = play(linear, dozing, attacks=[BRIEF], trials=1)
    assert result.robust_accuracy == pytest.approx(linear.robust_accuracy(0.6), abs=0.1)
