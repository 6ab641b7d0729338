"""Training methods and networks, against closed forms and published sizes."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Linear, accuracy
from torch import nn

import countermove as cm
from countermove.threat import Threat
from countermove.training.adversary import adversarial_examples
from countermove.training.api import train
from countermove.training.augment import crop_and_flip
from countermove.training.collapse import Check, Watch
from countermove.training.loop import Recipe, Trainer
from countermove.training.methods import TRADES, Fast, divergence
from countermove.training.rotation import rotated


def one_sturdy_feature(count=1024):
    """Tsipras et al.'s data: one feature outlasts eps = 0.5, and 40 that do better don't."""
    y = torch.arange(count) % 2
    means = torch.tensor([2.0] + [0.4] * 40)
    return (2 * y[:, None] - 1) * means + torch.randn(count, 41), y


def exact_robust_accuracy(model, x, y, eps):
    case = Linear()
    case.x, case.y = x, y
    return case.robust_accuracy(eps, model=model)


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_the_inner_attack_finds_a_linear_models_worst_case(norm, dual):
    model, x, y = nn.Linear(6, 2), torch.randn(50, 6), torch.arange(50) % 2
    threat = Threat(0.3, norm, None)
    found = adversarial_examples(model, x, y, threat, 30, 0.3)
    gained = (model(found) - model(x)).diff()[:, 0] * (1 - 2 * y)
    most = 0.3 * model.weight.diff(dim=0).norm(p=dual)
    torch.testing.assert_close(gained, most.expand(50), atol=1e-4, rtol=0)
    assert threat.around(x).length(found - x).max() <= 0.3 + 1e-6


def test_the_inner_attack_leaves_the_model_alone(net, test):
    model = copy.deepcopy(net).train().requires_grad_()
    model[1].eval()
    found = adversarial_examples(model, *test, Threat(0.3))
    assert [layer.training for layer in model] == [True, False, *[True] * 6]
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), net.state_dict())
    assert 0 <= found.min() <= found.max() <= 1
    assert accuracy(net, found, test[1]) < 0.1


def test_fast_takes_one_step_of_a_budget_and_a_quarter_from_uniform_noise():
    model, x, y = nn.Linear(4, 2), torch.zeros(4000, 4), torch.zeros(4000).long()
    moved = Fast().attack(model, x, y, Threat(1.0, bounds=None)) * model.weight.diff(dim=0).sign()
    assert moved.min().item() == pytest.approx(0.25, abs=0.01)
    assert (moved == 1).float().mean().item() == pytest.approx(0.625, abs=0.02)


def test_trades_is_its_formula_at_a_corner():
    model, x, y = nn.Linear(5, 2), torch.randn(40, 5), torch.arange(40) % 2
    method, threat = TRADES(beta=3), Threat(0.2, bounds=None)
    torch.manual_seed(1)
    found = method.attack(model, x, y, threat)
    # On a linear model the divergence grows along the weights' signs, one way or the other.
    along = (found - x) @ model.weight.diff(dim=0).sign()[0]
    torch.testing.assert_close(along.abs(), torch.ones(40))
    p, q = model(x).softmax(1), model(found).softmax(1)
    kl = (p * (p / q).log()).sum(1).mean()
    torch.testing.assert_close(divergence(model(x), model(found)), kl)
    torch.manual_seed(1)
    loss = method.loss(model, x, y, threat)
    torch.testing.assert_close(loss, F.cross_entropy(model(x), y) + 3 * kl)


@pytest.mark.parametrize("method", ["standard", "pgd", "fast", "trades"])
def test_adversarial_training_finds_the_sturdy_feature(method):
    data, fresh = one_sturdy_feature(), one_sturdy_feature()
    eps = None if method == "standard" else 0.6
    model = train(nn.Linear(41, 2), data, method, eps=eps, bounds=None, lr=0.05, epochs=15).model
    robust = exact_robust_accuracy(model, *fresh, 0.6)
    if method == "standard":
        assert accuracy(model, *fresh) > 0.99
        assert robust < 0.5
    else:
        assert robust > 0.82  # The best possible is Φ(2 − 0.6) = 0.92


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("drops", [1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01]),
        ("triangle", [n / 8 for n in (1, 3, 5, 7, 7, 5, 3, 1)]),
        ("constant", [1] * 8),
    ],
)
def test_sgd_follows_its_schedule(schedule, shares):
    model = nn.Linear(1, 2).double()
    recipe = Recipe(steps=8, lr=0.5, optimizer="sgd", weight_decay=0.1, schedule=schedule)
    expected, velocity = model.bias[0].item(), 0
    Trainer(recipe, model, torch.randn(4, 1).double()).run(model.bias.sum, itertools.repeat(()), "")
    for share in shares:
        velocity = 0.9 * velocity + 1 + 0.1 * expected
        expected -= 0.5 * share * velocity
    assert model.bias[0].item() == pytest.approx(expected)


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = torch.rand(3, 6, 7)
    padded = F.pad(image, [4] * 4)
    crops = torch.stack([padded[:, i : i + 6, j : j + 7] for i in range(9) for j in range(9)])
    seen = crop_and_flip(image.expand(3000, -1, -1, -1))
    assert torch.equal(seen.unique(dim=0), torch.cat([crops, crops.flip(3)]).unique(dim=0))


def test_rotations_match_their_labels():
    x = torch.rand(40, 3, 5, 5)
    images, turns = rotated(x)
    assert set(turns.tolist()) == {0, 1, 2, 3}
    for image, turn, original in zip(images, turns.tolist(), x, strict=True):
        assert torch.equal(image.rot90(-turn, (1, 2)), original)


def test_a_two_headed_network_learns_both_tasks():
    y = torch.arange(256) % 2
    x = 0.3 * torch.rand(256, 3, 8, 8)
    x[torch.arange(256), y, :3] += 0.7  # The class is the colour of a band at the top
    net = cm.models.TwoHeadedResNet(8, classes=2)
    both = train(net, (x, y), epochs=6, minibatch=32).model
    assert accuracy(both, x, y) > 0.95
    assert accuracy(both.rotation_logits, *rotated(x)) > 0.95
    one = train(net, (x, y), epochs=0.25, minibatch=32, rotation=False).model
    torch.testing.assert_close(one.rotation_head.state_dict(), net.rotation_head.state_dict())


@pytest.mark.parametrize(
    ("pairs", "collapsed"),
    [
        ([(0.3, 0.25), (0.55, 0.45)], False),
        ([(0.3, 0.18), (0.9, 0.0)], True),
        ([(0.55, 0.45), (0.2, 0.2)], True),
        ([(0.9, 0.0), (0.55, 0.45)], False),  # It recovered
    ],
)
def test_what_counts_as_a_collapse(pairs, collapsed):
    checks = [Check(step=i, one_step=one, multi_step=multi) for i, (one, multi) in enumerate(pairs)]
    assert Watch(checks).collapsed == collapsed


def test_the_caller_gets_everything_back(source):
    model = cm.models.small_digit_net().train()
    model.features[0].requires_grad_(False)
    before, data = copy.deepcopy(model.state_dict()), (source[0][:64], source[1][:64])
    pixels, states = data[0].clone(), (torch.get_rng_state(), np.random.get_state()[1].copy())
    python = random.getstate()
    with torch.inference_mode():
        trained = train(model, data, "pgd", eps=0.1, attack_steps=2, epochs=2, augment=True).model
    torch.testing.assert_close((model.state_dict(), data[0]), (before, pixels), rtol=0, atol=0)
    torch.testing.assert_close((torch.get_rng_state(), np.random.get_state()[1]), states)
    assert (random.getstate(), model.training, trained.training) == (python, True, False)
    assert torch.equal(trained.features[0].weight, model.features[0].weight)
    assert not torch.equal(trained.features[3].weight, model.features[3].weight)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"method": "madry"}, "standard, pgd, fast, trades"),
        ({"method": "pgd"}, "needs a budget"),
        ({"eps": 0.3}, "has no eps"),
        ({"method": "pgd", "eps": 8}, "8/255"),
        ({"method": "pgd", "eps": 0.1, "beta": 1}, "no setting 'beta'"),
        ({"epochs": 0}, "epochs=0"),
        ({"minibatch": 1}, "two inputs"),
        ({"optimizer": "lion"}, "optimizer='lion'"),
        ({"drops": (100, 150)}, "drops=100"),
        ({"rotation": True}, "rotation_logits"),
        ({"test": (torch.rand(4, 1, 28, 28), [7, 8, 9, 10])}, "10 classes"),
        ({"optimizer": "sgd", "lr": 1e30}, "diverged"),
    ],
)
def test_bad_input_is_refused(test, keywords, cause):
    with pytest.raises(cm.InputError, match=cause):
        train(cm.models.small_digit_net(), test, **keywords)


@pytest.mark.parametrize(
    ("make", "weights"),
    [(cm.models.resnet18, 11_173_962), (cm.models.PreActResNet, 11_172_170)],
)
def test_resnet18_has_its_usual_size(make, weights):
    model = make()
    assert sum(weight.numel() for weight in model.parameters()) == weights
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 10)


def test_the_resnets_heads():
    model, x = cm.models.TwoHeadedResNet(), torch.rand(2, 3, 32, 32)
    layers = [*model.encoder.modules(), *model.head.modules()]
    assert sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in layers) == 26
    assert {layer.num_groups for layer in layers if "Norm" in type(layer).__name__} == {8}
    assert (features := model.encoder(x)).shape == (2, 32, 16, 16)
    assert model.domain_head()(features).shape == (2, 1)
    with pytest.raises(cm.InputError, match="depth=21"):
        cm.models.PreActResNet(21)


def test_the_dann_digit_network_learns_colour_digits(source, test):
    data, fresh = ((x.expand(-1, 3, -1, -1), y) for x, y in (source, test))
    trained = train(
        cm.models.dann_digit_net(3), data, epochs=0.7, minibatch=64, lr=0.01, test=fresh
    )
    assert trained.summary.test_accuracy == accuracy(trained.model, *fresh) > 0.85
