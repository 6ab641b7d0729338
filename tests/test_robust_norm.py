"""RobustNorm, against its formula and against what it promises."""

import copy

import pytest
import torch
from conftest import accuracy
from torch import nn

import countermove as cm
from countermove.defenses import BatchNorm, RobustNorm


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(
    ("kind", "shape"),
    [(nn.BatchNorm1d, (9,)), (nn.BatchNorm2d, (4, 5)), (nn.BatchNorm3d, (2, 3, 2))],
)
def test_it_follows_its_formula_and_fades_with_depth(kind, shape, affine):
    model = nn.Sequential(*(kind(3, affine=affine) for _ in range(3))).double()
    for value in model.state_dict().values():
        if value.ndim:
            value.uniform_(0.5, 2)
    x = expected = torch.randn(5, 3, *shape).double()
    for layer, fade in zip(model, [1, 0.5, 0], strict=True):
        rows = []
        for row in expected.flatten(2):
            mean, variance = layer.running_mean[:, None], layer.running_var[:, None] + layer.eps
            own = (row - mean).square().mean(1, keepdim=True) + 0.01 * variance
            mean = mean.lerp(row.mean(1, keepdim=True), 0.2 * fade)
            row = (row - mean) / variance.log().lerp(own.log(), 0.6 * fade).exp().sqrt()
            rows.append(row * layer.weight[:, None] + layer.bias[:, None] if affine else row)
        expected = torch.stack(rows).view_as(x)
    torch.testing.assert_close(RobustNorm(mean=0.2, variance=0.6, layers=2)(model, x)(x), expected)


@pytest.mark.parametrize("value", [0.0, 1.0, 1e30, torch.nan])
def test_no_other_input_changes_an_answer(net, test, value):
    x, poisoned = test[0], test[0].clone()
    poisoned[1:] = value
    first, second = (RobustNorm()(copy.deepcopy(net), batch)(batch)[0] for batch in (x, poisoned))
    assert first.equal(second)


def test_it_gains_under_a_shift_and_keeps_clean_accuracy(net, test):
    x, y = test
    adapted = RobustNorm()(copy.deepcopy(net), x)
    assert accuracy(adapted, x, y) >= accuracy(net, x, y) - 0.011
    assert accuracy(adapted, 0.25 * x, y) > accuracy(net, 0.25 * x, y) + 0.05


def test_the_default_attack_cannot_poison_it(net, test):
    game = {"test": test, "eps": 1.0, "controlled": 0.4, "attacks": "quick", "trials": 1}
    result, open_to_it = (cm.evaluate(net, each, **game) for each in (RobustNorm(), BatchNorm()))
    assert result.robust_accuracy == result.clean_accuracy > 0.8
    assert open_to_it.robust_accuracy < open_to_it.clean_accuracy - 0.05


def test_large_activations_in_half_precision_stay_finite():
    layer = nn.BatchNorm2d(2)
    layer.running_var.fill_(1e4)
    x = 300 * torch.randn(3, 2, 4, 4)
    exact = RobustNorm()(layer, x)(x)
    rough = RobustNorm()(layer.half(), x.half())(x.half())
    torch.testing.assert_close(rough.float(), exact, atol=0.02, rtol=0.01)


@pytest.mark.parametrize(
    ("norm", "message"),
    [
        (nn.Identity(), "many positions"),
        (nn.BatchNorm1d(4), "many positions"),
        (nn.BatchNorm1d(4, track_running_stats=False), "track_running_stats"),
    ],
)
def test_a_model_that_it_cannot_adapt_is_refused(norm, message):
    with pytest.raises(cm.InputError, match=message):
        cm.predict(nn.Sequential(norm, nn.Linear(4, 3)), RobustNorm(), torch.rand(8, 4))
