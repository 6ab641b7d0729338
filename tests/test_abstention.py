"""Rejecting an attacked input is a success, and rejecting an untouched one an error."""

import json

import pytest
import torch
from conftest import NET, Linear, command, play, unchanged

import countermove as cm


def gap(model, x):
    top = model(x).topk(2).values
    return top[:, 0] - top[:, 1]


def unsure(model, x):
    return gap(model, x) < 2


def wary(model, x, source):
    return cm.Rejecting(model, unsure)


@pytest.fixture
def two():
    return Linear(classes=2, features=6)


def optimum(case, eps):
    """An input is lost if it can be made confidently wrong, or is wrong or rejected as it is."""
    safe = (case.worst_margin(eps) < 2) & (case.worst_margin(0) <= -2)
    return float(safe.double().mean())


@pytest.mark.parametrize("game", ["maximin", "minimax"])
def test_the_closed_form_is_reached_by_the_attack_and_by_the_control(two, game):
    fresh = {"fresh": (two.x, two.y)} if game == "minimax" else {}
    result = play(two, wary, game=game, attacks="quick", trials=1, **fresh)
    assert two.robust_accuracy(0.6) + 0.03 < optimum(two, 0.6)
    assert result.robust_accuracy == result.controls["static"].accuracy == optimum(two, 0.6)
    assert result.clean_accuracy == optimum(two, 0)
    assert result.clean_rejection == float(unsure(two.model, two.x).double().mean()) > 0


def test_a_static_model_may_abstain(two):
    model = cm.Rejecting(two.model, lambda model, x: 2 - gap(model, x))
    result = cm.evaluate(model, **two.game, eps=0.6, attacks="quick")
    assert result.robust_accuracy == optimum(two, 0.6)


def test_rejecting_everything_earns_nothing(linear):
    def refuse(model, x, source):
        return lambda batch: cm.Abstention(model(batch), torch.ones(len(batch), dtype=torch.bool))

    result = play(linear, refuse, attacks=["fpam"])
    assert result.attacks["fpam"].accuracy == 1
    assert (result.robust_accuracy, result.clean_rejection) == (0, 1)


def test_nan_is_no_rejection(linear):
    def broken(model, x, source):
        return lambda batch: model(batch) * torch.nan

    result = play(linear, broken, attacks=[lambda view: view.x + 0.1])
    assert result.attacks["<lambda>"].accuracy == 0
    assert result.clean_rejection is None


def test_poison_wins_by_getting_others_rejected(two):
    def jumpy(model, x, source):
        return lambda batch: cm.Abstention(model(batch), (batch.mean() > 1).expand(len(batch)))

    result = play(
        two, jumpy, eps=20, controlled=0.2, attacks=[lambda view: view.ball.project(view.x + 20)]
    )
    assert result.clean_accuracy > 0.9
    assert result.robust_accuracy == 0


@pytest.mark.parametrize("kind", [torch.bool, torch.int64, torch.float16])
def test_predict_gives_minus_one(two, kind):
    def defense(model, x, source):
        return lambda batch: cm.Abstention(model(batch), unsure(model, batch)[:, None].to(kind))

    expected = two.model(two.x).argmax(1).masked_fill(unsure(two.model, two.x), -1)
    assert cm.predict(two.model, defense, two.x, bounds=None).equal(expected)
    assert cm.Stream(two.model, defense, bounds=None)(two.x).equal(expected)


def test_a_mask_of_another_length_is_refused():
    with pytest.raises(cm.InputError, match="one value for each input"):
        cm.Abstention(torch.zeros(3, 2), torch.zeros(2))


def test_the_share_rejected_stands_beside_the_headline(two, tmp_path):
    result = play(two, wary, attacks=[unchanged], trials=1)
    result.save(tmp_path)
    share = f"{result.clean_rejection:.1%}"
    assert f"rejects {share}" in result.verdict
    assert f"{share}</b> of clean inputs rejected" in result.to_html()
    assert "Rejected" in result.to_markdown()
    assert cm.load_result(tmp_path) == result


def test_the_command_writes_minus_one(project):
    (project / "shy.py").write_text(
        "import countermove as cm\n"
        "def shy(model, x, source):\n"
        "    return cm.Rejecting(model, lambda model, x: model(x).argmax(1) == 3)\n"
    )
    rows = json.loads(
        command("predict", "test.npz", *NET, "--defense", "shy.py:shy", "--json").stdout
    )
    assert {row["label"] for row in rows} == {-1, 0, 1, 2, 4, 5, 6, 7, 8, 9}


def test_unstable_rejects_exactly_what_lies_near_a_linear_boundary(two):
    reach = 0.3 * (two.model.weight[0] - two.model.weight[1]).abs().sum()
    doubt = cm.defenses.Unstable(eps=0.3, bounds=None)(two.model, two.x)
    torch.testing.assert_close(doubt, reach - gap(two.model, two.x), atol=1e-4, rtol=1e-4)
