"""RobustRefit: its warps, what it trains on, and the attack on its secret."""

import copy

import pytest
import torch
from conftest import accuracy
from torch import nn

import countermove as cm
from countermove.defenses import RobustRefit
from countermove.defenses.robust_refit import _warp


@pytest.mark.parametrize(("height", "width", "reach"), [(28, 28, 1), (9, 40, 3), (1, 5, 2)])
def test_a_warp_moves_no_pixel_beyond_its_reach(height, width, reach):
    own = torch.arange(height * width)
    warps = torch.stack([_warp(torch.empty(1, 1, height, width), reach) for _ in range(50)])
    assert 0 <= warps.min() <= warps.max() < height * width
    down, across = (warps // width - own // width).abs(), (warps % width - own % width).abs()
    assert down.max() <= reach == across.max()


def test_with_no_source_it_is_a_secret_and_nothing_is_trained(net, test):
    x, y = test
    first, second = (RobustRefit(eps=0.1)(copy.deepcopy(net), x) for _ in range(2))
    assert all(map(torch.equal, first.model.parameters(), net.parameters(), strict=True))
    assert not first(x).equal(second(x))
    torch.testing.assert_close(first(x)[:5], first(x[:5]))
    assert accuracy(first, x, y) >= accuracy(net, x, y) - 0.03


def test_it_hardens_the_model_and_learns_from_the_batch(net, test, source):
    def refitted(x):
        torch.manual_seed(0)
        refit = RobustRefit(eps=0.15, steps=40, attack_steps=2, reach=0, lr=0.01, bf16=False)
        return refit(copy.deepcopy(net), x, source)

    def robust(model):
        return cm.evaluate(model, test=test, eps=0.15, attacks="pgd").robust_accuracy

    model = refitted(test[0])
    assert robust(model) > robust(net) + 0.2
    assert not model(test[0]).equal(refitted(1 - test[0])(test[0]))


def test_a_table_is_not_warped(linear):
    found = cm.predict(linear.model, RobustRefit(eps=0.1, bounds=None), linear.x, bounds=None)
    assert found.equal(linear.model(linear.x).argmax(1))


def test_the_attack_reaches_the_optimum_against_the_mean_warp(test):
    """A linear model's mean over warps is linear, so the best that can be done is known."""
    x, y = test[0][:16], torch.zeros(16).long()
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 2))
    model[1].bias.data[0] = 50  # Out of reach, so that the attack never has enough
    refit, rows = RobustRefit(eps=0.1), x.clone().requires_grad_()
    lead = refit.model_copy(update={"views": 400})(copy.deepcopy(model), x[:1])(rows).diff()[:, 0]
    slope = torch.autograd.grad(lead.sum(), rows)[0]

    def gain(attacked):
        return float(((attacked - x) * slope).sum())

    found = cm.attack(model, refit, test=(x, y), eps=0.1, method="pooled", rounds=3, steps=100)
    assert gain(found) > 0.95 * gain((x + 0.1 * slope.sign()).clamp(0, 1))
