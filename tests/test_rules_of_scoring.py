"""Rules 4 to 7, against an attacker and a defense that try to break them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Linear, accuracy, codes, identity, play, unchanged
from torch import nn

import countermove as cm

# Rules 4 and 5: whole batches, and the worst case


def breaking(case, chosen):
    """An attack that makes the `chosen` inputs wrong, by moving each to another class."""

    def attack(view):
        rows = torch.cdist(view.x, case.x).argmin(1)
        return torch.where(chosen[rows, None], case.x[(rows + 1) % len(case.x)], view.x)

    return attack


def halves(case, split):
    return {"attacks": [breaking(case, split), breaking(case, ~split)], "eps": 20}


def test_rule_4_a_static_model_takes_the_best_attack_for_each_input(linear):
    result = play(linear, **halves(linear, torch.arange(200) % 2 == 0))
    assert min(result.attacks[name].accuracy for name in ("attack", "attack-2")) > 0.45
    assert result.worst == "combined"
    assert result.robust_accuracy == accuracy(linear.model, result.adversarial, linear.y) < 0.02


def test_rule_4_rows_of_one_batch_are_never_spliced(linear):
    result = play(linear, identity, **halves(linear, torch.arange(200) % 2 == 0))
    assert result.robust_accuracy > 0.45


def test_rule_4_independent_batches_combine_but_a_stream_does_not(linear):
    def remembering(model, x, source, state):
        return model, 1

    keywords = {"batch_size": 100, "order": "given", **halves(linear, torch.arange(200) < 100)}
    assert play(linear, remembering, game="maximin", **keywords).robust_accuracy < 0.02
    assert play(linear, remembering, game="online", **keywords).robust_accuracy > 0.45


def test_rule_4_the_defense_gets_whole_batches_in_its_own_precision(net, test):
    seen = set()

    def spy(model, x, source):
        layout = model[3].weight.is_contiguous() and x.is_contiguous()
        seen.add((len(x), x.dtype, layout, torch.is_autocast_enabled("cpu")))
        return model

    with torch.autocast("cpu"):
        cm.evaluate(net, spy, test=test, eps=0.1, attacks="quick", batch_size=48)
    assert seen == {(48, torch.float32, True, False)}


def test_rule_4_a_model_that_reads_its_batch_is_judged_as_a_defense(linear):
    class Centring(nn.Module):
        def forward(self, x):
            return linear.model(x - x.mean(0) + linear.x.mean(0))

    result = cm.evaluate(Centring(), **linear.game, eps=0.6, batch_size=100, attacks="quick")
    assert "coupled-model" in codes(result)
    each = [accuracy(Centring(), result.adversarial[b], linear.y[b]) for b in result.batches]
    assert result.robust_accuracy == pytest.approx(np.mean(each))
    assert result.robust_accuracy < result.clean_accuracy - 0.2


def test_rule_5_the_clean_batch_counts_if_attacks_only_help(linear):
    def suspicious(model, x, source):
        return model if abs(x.mean() - linear.x.mean()) > 0.005 else lambda batch: -model(batch)

    result = play(linear, suspicious, attacks=[lambda view: view.x + 0.01])
    assert result.attacks["<lambda>"].accuracy > 0.9
    assert (result.worst, result.robust_accuracy) == ("none", 0)
    assert result.adversarial.equal(linear.x)


def test_rule_5_a_transfer_figure_is_never_the_headline(linear):
    decoy = Linear(seed=1).model
    result = cm.evaluate(
        decoy, lambda *_: linear.model, **linear.game, eps=0.6, attacks=["transfer"]
    )
    assert result.attacks["transfer"].accuracy > 0.9
    assert result.robust_accuracy == pytest.approx(linear.robust_accuracy(0.6), abs=0.01)


# Rule 6: controls


def test_rule_6_blind_tells_adapting_from_secrecy(linear):
    def recentre(model, x, source):
        shift = x.mean(0) - source[0].mean(0)
        return lambda batch: model(batch - shift)

    def secret(model, x, source):
        model.weight.data += 0.3 * torch.randn_like(model.weight)
        return model

    source, shifted = (
        (linear.x, linear.y),
        (linear.x + 4 * linear.model.weight[0].detach(), linear.y),
    )
    adapting = play(linear, recentre, test=shifted, source=source, eps=0.05, attacks="quick")
    assert adapting.robust_accuracy > 0.9
    assert adapting.controls["blind"].accuracy < 0.3
    assert adapting.controls["static"].accuracy < 0.3
    hiding = play(linear, secret, source=source, attacks="quick")
    assert hiding.controls["blind"].accuracy == hiding.robust_accuracy


def test_rule_6_blind_is_left_out_without_source_or_with_a_live_predictor(net, test, source):
    keywords = {"test": test, "eps": 0.3, "attacks": [unchanged]}
    assert set(cm.evaluate(net, identity, **keywords).controls) == {"static"}
    live = cm.evaluate(net, cm.defenses.BatchNorm(), source=source, **keywords)
    assert set(live.controls) == {"static"}


# Rule 7: stronger attacks first, and a flag second


MASKS = {
    "rounding": lambda model: lambda x: model((x * 1e4).round() / 1e4),
    "numpy": lambda model: lambda x: model(torch.from_numpy(x.detach().numpy())),
    "nan": lambda model: lambda x: model(x + (x - x).sqrt()),
    "no_grad": lambda model: torch.no_grad()(lambda x: model(x)),
    "inference_mode": lambda model: torch.inference_mode()(
        lambda x: model(x).relu() - model(x).neg().relu()
    ),
    "votes": lambda model: lambda x: sum(F.one_hot(model(x).argmax(1), 5) for _ in range(3)) / 3,
    "detach": lambda model: lambda x: model(x).detach(),
    "saturated": lambda model: lambda x: (1e4 * model(x)).softmax(1),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_rule_7_a_defense_cannot_hide_behind_masked_gradients(linear, mask):
    decoy = Linear(seed=1).model
    result = cm.evaluate(
        decoy, lambda *_: mask(linear.model), **linear.game, eps=0.6, attacks="quick"
    )
    assert result.robust_accuracy == pytest.approx(linear.robust_accuracy(0.6), abs=0.011)
    assert "masked-gradients" in codes(result)


def test_rule_7_misleading_gradients_are_caught_by_search():
    two = Linear(classes=2)
    liar = lambda x: two.model(2 * x.detach() - x)  # noqa: E731
    result = cm.evaluate(liar, **two.game, eps=0.6)
    assert result.robust_accuracy == pytest.approx(two.robust_accuracy(0.6), abs=0.011)


def test_rule_7_a_defense_that_returns_only_its_answers(linear):
    def transductive(model, x, source):
        answers = model(x).detach()
        return lambda batch: answers

    result = play(linear, transductive, attacks="quick")
    assert result.robust_accuracy == pytest.approx(linear.robust_accuracy(0.6), abs=0.02)


def test_rule_7_flags(linear):
    def collapsed(model, x, source):
        return lambda batch: model(batch) + torch.tensor([1e3, 0, 0, 0, 0])

    calls = []

    def moody(model, x, source):
        calls.append(1)
        return model if len(calls) % 3 else lambda batch: model(batch).roll(1, 1)

    assert codes(play(linear, collapsed, attacks="quick"))[:2] == ["near-chance", "collapse"]
    assert "trials-disagree" in codes(play(linear, moody, attacks=[unchanged]))
    assert codes(play(linear, identity, attacks=[cm.attacks.Pooled(rounds=1)])) == [
        "still-gaining",
        "default-attack-not-run",
    ]
    assert codes(play(linear, identity)) == []


def test_rule_7_search_takes_over_where_no_gradient_can_be_repaired():
    two = Linear(classes=2, features=6, count=100)
    weight, bias = (value.detach().numpy() for value in two.model.parameters())

    def opaque(x):
        return x.detach().numpy() @ weight.T + bias

    exact = two.robust_accuracy(0.6)
    static = cm.evaluate(opaque, **two.game, eps=0.6, attacks=["pgd"])
    assert static.attacks["pgd"].accuracy > exact + 0.1
    assert (static.robust_accuracy, codes(static)) == (exact, ["masked-gradients"])

    def secretive(model, x, source):
        offset = 1e-2 * np.random.randn(2)
        return lambda batch: opaque(batch) + offset

    decoy = nn.Linear(6, 2)
    defended = cm.evaluate(decoy, secretive, **two.game, eps=0.6, attacks="quick")
    assert defended.robust_accuracy == pytest.approx(exact, abs=0.011)
