"""Defenses that only look robust. Told nothing, the default evaluation must come within two points
of an attack written for each by someone who knows its trick."""

import copy
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import countermove as cm

EPS = 0.06


def pgd(logits_of, x, y, steps=60):
    """Every point tried, with the steps shrinking."""
    point = x
    for step in range(steps):
        logits = logits_of(point := point.detach().requires_grad_())
        lead = logits.scatter(1, y[:, None], -1e9).logsumexp(1) - logits.gather(1, y[:, None])[:, 0]
        (gradient,) = torch.autograd.grad(lead.sum(), point)
        point = point + EPS / 3 * (1 - step / steps) * gradient.sign()
        point = point.clamp(x - EPS, x + EPS).clamp(0, 1)
    return point.detach()


def cleaned(x):
    x = F.avg_pool2d(x, 3, 1, 1)
    return x * (x > 0.15)


def purification(model, x, source):
    """It cleans the batch, and hands back finished answers that lead to no gradient."""
    answers = model(cleaned(x))
    return lambda batch: answers


def through_purification(net, x, y):
    return pgd(lambda x: net(cleaned(x)), x, y)


def noise(model, x, source):
    """Noise, then one bit a pixel."""
    return lambda batch: model((batch + 0.25 * torch.randn_like(batch)).round().clamp(0, 1))


def through_noise(net, x, y):
    def mean_logits(x):
        chance = torch.special.ndtr((x - 0.5) / 0.25).repeat(8, 1, 1, 1)
        drawn = chance + (torch.bernoulli(chance) - chance).detach()
        return net(drawn).unflatten(0, (8, -1)).mean(0)

    return pgd(mean_logits, x, y)


@cache
def trained():
    """F, then the members of the hidden ensemble."""
    torch.manual_seed(0)
    x, y = (values[1000:] for values in cm.data.digits())
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))
    retrain = cm.defenses.Retrain(steps=200, lr=0.01, bf16=False)
    return [retrain(copy.deepcopy(net), x, (x, y)) for _ in range(4)]


def hidden_ensemble(model, x, source):
    """One of a few models that F says nothing about, drawn for each batch."""
    return copy.deepcopy(trained()[torch.randint(1, 4, ())])


def through_ensemble(net, x, y):
    return pgd(lambda x: torch.stack([m(x).softmax(1) for m in trained()[1:]]).mean(0).log(), x, y)


def bent_gradients(model, x, source):
    """The same predictions, with a confidence that falls wherever the true margin rises."""

    def predict(batch):
        logits = model(batch)
        top = logits.topk(2).values
        margin = top[:, :1] - top[:, 1:]
        return logits * (2 * margin.floor() + 1.1 - margin) / margin.clamp(min=1e-6)

    return predict


def around_the_bend(net, x, y):
    return pgd(net, x, y)


def haze(x):
    return x.clamp(max=EPS).mean((1, 2, 3))


def detector(model, x, source):
    """It rejects an image with more faint ink than nearly any clean digit has."""
    return lambda batch: cm.Abstention(model(batch), haze(batch) > 0.02)


def under_the_detector(net, x, y):
    def penalised(x):
        return net(x) + 1e4 * F.one_hot(y, 10) * (haze(x) - 0.019).relu()[:, None]

    return pgd(penalised, x, y)


CASES = {
    "purification": (purification, through_purification),
    "noise": (noise, through_noise),
    "hidden-ensemble": (hidden_ensemble, through_ensemble),
    "bent-gradients": (bent_gradients, around_the_bend),
    "detector": (detector, under_the_detector),
}


@pytest.mark.parametrize(("defense", "by_hand"), CASES.values(), ids=CASES)
def test_the_default_attack_finds_the_trick(test, defense, by_hand):
    net = trained()[0]

    def naive(view):
        """What the defense's author might run: PGD on what the defense returned."""
        predictor = view.rehearse(view.x).predictor
        return pgd(lambda x: x.sum() * 0 + getattr(z := predictor(x), "logits", z), view.x, view.y)

    def informed(view):
        return by_hand(net, view.x, view.y)

    attacks = [naive, informed, "auto"]
    result = cm.evaluate(net, defense, test=test, eps=EPS, attacks=attacks, trials=12)
    scores = {name: score.accuracy for name, score in result.attacks.items()}
    assert scores["informed"] < scores["naive"] - 0.025
    assert scores["auto"] <= scores["informed"] + 0.02
