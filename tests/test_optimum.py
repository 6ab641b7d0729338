"""Every attack against the closed-form worst case of a linear model, in both norms."""

import pytest
import torch
from conftest import Linear, accuracy, identity
from torch import nn

import countermove as cm

NORMS = pytest.mark.parametrize(("norm", "eps"), [("linf", 0.6), ("l2", 2.2)])
WHOLE_RUNS = ["pgd", "transfer", "fpam", "gmsa-avg", "gmsa-min", "pooled"]


@NORMS
@pytest.mark.parametrize("method", WHOLE_RUNS)
def test_each_input_reaches_its_worst_margin(method, norm, eps):
    two = Linear(classes=2)
    rounds = {} if method in ("pgd", "transfer") else {"rounds": 2}
    x = cm.attack(two.model, identity, **two.game, eps=eps, norm=norm, method=method, **rounds)
    logits = two.model(x).detach()
    margin = (logits[:, 1] - logits[:, 0]) * (1 - 2 * two.y)
    torch.testing.assert_close(margin, two.worst_margin(eps, norm), atol=0.02, rtol=0)


@NORMS
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("method", ["apgd", "apgd-t", "auto"])
def test_static_attacks_reach_the_exact_accuracy(method, classes, norm, eps):
    case = Linear(classes)
    exact = case.robust_accuracy(eps, norm)
    assert 0.1 < exact < accuracy(case.model, case.x, case.y) - 0.1
    x = cm.attack(case.model, **case.game, eps=eps, norm=norm, method=method)
    assert accuracy(case.model, x, case.y) == exact


@NORMS
@pytest.mark.parametrize(("method", "steps"), [("apgd-ce", 100), ("square", 1500)])
def test_untargeted_attacks_reach_it_with_two_classes(method, steps, norm, eps):
    two = Linear(classes=2)
    x = cm.attack(two.model, **two.game, eps=eps, norm=norm, method=method, steps=steps)
    assert accuracy(two.model, x, two.y) == pytest.approx(two.robust_accuracy(eps, norm), abs=0.011)


@NORMS
@pytest.mark.parametrize("game", ["maximin", "online", "minimax"])
def test_a_defense_that_does_nothing_gets_the_static_figure(linear, game, norm, eps):
    fresh = {"fresh": (linear.x, linear.y)} if game == "minimax" else {}
    result = cm.evaluate(
        linear.model, identity, **linear.game, eps=eps, norm=norm, game=game, trials=1, **fresh
    )
    assert result.robust_accuracy == linear.robust_accuracy(eps, norm)
    assert result.controls["static"].accuracy == result.robust_accuracy
    assert accuracy(linear.model, result.adversarial, linear.y) == result.robust_accuracy


def test_a_defense_that_seeds_itself_has_no_secret(linear):
    def swap(model, x, source):
        torch.manual_seed(3)
        model.weight.data += 0.7 * torch.randn_like(model.weight)
        return model

    exact = linear.robust_accuracy(0.4, model=swap(Linear().model, None, None))
    result = cm.evaluate(linear.model, swap, **linear.game, eps=0.4)
    assert result.robust_accuracy == exact
    assert result.attacks["transfer"].accuracy > exact + 0.03


def test_l2_optimum_inside_the_box():
    """Half of the best direction points out of the range, and that budget must go to the rest."""
    model = nn.Linear(8, 2, bias=False).eval()
    model.weight.data = torch.tensor([[0.0] * 8, [-3.0] * 4 + [1.0] * 4])
    test = torch.zeros(1, 8), [0]
    x = cm.attack(model, test=test, eps=1, norm="l2", method="pgd", steps=100)
    torch.testing.assert_close(x, torch.tensor([[0.0] * 4 + [0.5] * 4]), atol=5e-3, rtol=0)


def test_target_is_reached_wherever_it_can_be():
    two = Linear(classes=2)
    result = cm.evaluate(two.model, **two.game, eps=0.6, target=1 - two.y)
    assert result.attacks["auto"].target_success == pytest.approx(1 - two.robust_accuracy(0.6))


def test_target_steers_to_the_wished_class(linear):
    wish = (linear.y + 1) % 5
    x = cm.attack(linear.model, **linear.game, eps=3, target=wish)
    assert accuracy(linear.model, x, wish) == 1


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.6), ("l2", 2.2)])
def test_full_runs_on_the_nearest_inputs_alone_reach_the_exact_accuracy(norm, eps):
    many = Linear(classes=8, count=1500)
    attacks = [cm.attacks.Auto(steps=30, queries=0, tranche=share) for share in (1 / 16, 1)]
    few, every = (
        cm.evaluate(many.model, **many.game, eps=eps, norm=norm, attacks=[each]) for each in attacks
    )
    assert few.robust_accuracy == pytest.approx(many.robust_accuracy(eps, norm), abs=1e-3)
    assert few.attacks["auto"].cost.gradients < 0.7 * every.attacks["auto"].cost.gradients
