"""The built-in defenses, against plain PyTorch written from their papers."""

import copy

import pytest
import torch
from conftest import accuracy
from torch import nn

import countermove as cm
from countermove.defenses import DANN, BatchNorm, Retrain, Tent
from countermove.defenses.features import Features
from countermove.training.loop import reinitialise


def test_batchnorm_is_training_mode_without_dropout(net, test):
    x = 0.5 * test[0] + 0.3
    adapted = BatchNorm()(nn.Sequential(copy.deepcopy(net), nn.Dropout(0.9)), x, None)
    torch.testing.assert_close(adapted(x), copy.deepcopy(net).train()(x), atol=1e-4, rtol=0)
    assert accuracy(adapted, x, test[1]) > accuracy(net, x, test[1]) + 0.1


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("steps", [1, 3])
def test_tent_matches_torch_adam_over_a_stream(net, test, when, steps):
    peer = copy.deepcopy(net).double().train()
    weights = [weight.requires_grad_() for i in (1, 4) for weight in peer[i].parameters()]
    optimizer, state = torch.optim.Adam(weights, 0.01), None
    for x in test[0].double().split(32):
        for _ in range(steps):
            logits = peer(x)
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=logits).entropy().mean().backward()
            optimizer.step()
        model = nn.Sequential(copy.deepcopy(net).double(), nn.Dropout(0.9))
        adapted, state = Tent(lr=0.01, steps=steps, predict=when)(model, x, None, state=state)
        torch.testing.assert_close(adapted(x), logits if when == "before" else peer(x))


@pytest.mark.parametrize("norm", [nn.LayerNorm(8), nn.GroupNorm(2, 8), nn.BatchNorm1d(8)])
def test_tent_lowers_entropy_with_any_normalisation_and_a_last_batch_of_one(norm):
    model, x = nn.Sequential(nn.Linear(4, 8), norm, nn.Linear(8, 3)), torch.randn(201, 4)
    before, after = (
        torch.distributions.Categorical(
            logits=Tent(lr=0.1, predict=when)(copy.deepcopy(model), x)[0](x)
        ).entropy()
        for when in ("before", "after")
    )
    assert after.mean() < before.mean()
    assert (cm.predict(model, Tent(), x) >= 0).sum() == 201


@pytest.mark.parametrize(
    ("defense", "message"),
    [
        (Tent(), "normalisation layer"),
        (BatchNorm(), "BatchNorm layers"),
        (DANN(), "source="),
        (Retrain(), "source="),
        (Tent, r"Tent\(\)"),
        ("tent", "A defense is"),
        (lambda model: model, "A defense is"),
        (lambda model, x, source: model(x), "must return a module"),
        (lambda model, x, source, state: model, r"\(predictor, state\)"),
    ],
)
def test_a_defense_that_cannot_work_is_refused(linear, defense, message):
    with pytest.raises(cm.InputError, match=message):
        cm.evaluate(linear.model, defense, **linear.game, eps=0.1)


def test_settings_are_frozen_and_checked():
    with pytest.raises(ValueError, match="frozen"):
        Tent().lr = 1
    with pytest.raises(cm.InputError, match="lr=-1"):
        Tent(lr=-1)
    with pytest.raises(cm.InputError, match="no setting 'epochs'"):
        DANN(epochs=3)


def test_retraining_is_private_and_learns(net, test, source):
    first, second = (Retrain(steps=150)(copy.deepcopy(net), test[0], source) for _ in range(2))
    assert accuracy(first, *test) > 0.8
    for other in second, net:
        assert (
            torch.cosine_similarity(first[3].weight.flatten(), other[3].weight.flatten(), 0) < 0.3
        )


def test_a_random_start_keeps_no_trained_weight():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16))
    model.position = nn.Parameter(torch.zeros(5, 8))
    for weight in model.parameters():
        nn.init.normal_(weight)
    before = copy.deepcopy(model)
    for old, new in zip(before.parameters(), reinitialise(model).parameters(), strict=True):
        assert not (old == new).any()


def test_reversal_is_what_aligns_a_shifted_domain():
    """A feature that gives the label away in the source is noise in the target."""
    y = torch.arange(1000) % 2
    honest = 2.0 * y - 1 + 0.5 * torch.randn(1000)
    source = torch.stack([honest, 2.0 * y - 1], 1), y
    x = torch.stack([honest, 2 * torch.randn(1000)], 1)
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))

    def score(reversal):
        labels = cm.predict(
            model, DANN(steps=500, lr=0.01, reversal=reversal), x, source=source, seed=0
        )
        return float((labels == y).float().mean())

    assert score(1.0) > 0.9 > 0.75 > score(0.0)


def test_dann_resists_transfer_and_falls_to_the_default_attack(net, source):
    x, y = (values[:200] for values in cm.data.digits())
    result = cm.evaluate(
        net,
        DANN(steps=200, lr=0.01, reversal=0.3),
        test=(x, y),
        source=source,
        eps=0.3,
        attacks="quick",
        trials=1,
    )
    transfer = result.attacks["transfer"].accuracy
    assert result.clean_accuracy > 0.85
    assert transfer > result.controls["static"].accuracy + 0.3
    assert result.robust_accuracy < transfer - 0.2


def test_feature_layers(net, test):
    x, model = test[0][:4], copy.deepcopy(net)
    torch.testing.assert_close(Features(model, "2", x)(x), net[:3](x))
    features, logits = Features(model, None, x).with_logits(x)
    torch.testing.assert_close((features, logits), (net[:7](x), net(x)))
    with pytest.raises(cm.InputError, match="no layer 'body'"):
        Features(model, "body", x)
    with pytest.raises(cm.InputError, match="features="):
        Features(nn.Linear(3, 2), None, torch.ones(2, 3))
