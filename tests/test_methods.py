"""The published attacks, held against their algorithms."""

import pytest
import torch
from conftest import Linear, accuracy
from torch import nn

import countermove as cm
from countermove.attacks.apgd import checkpoints
from countermove.attacks.pooled import _transferring


def plane(*weight):
    """A two-class model whose loss for class 0 rises along `weight`."""
    model = nn.Linear(len(weight), 2, bias=False).eval()
    model.weight.data = torch.tensor([[0.0] * len(weight), weight])
    return model


def scripted(*models):
    """A defense that returns the given models in turn, and the batches that it was shown."""
    shown = []

    def defense(model, x, source):
        shown.append(x[0].tolist())
        return models[len(shown) - 1]

    return defense, shown


def run(first, defense, method, **settings):
    test = torch.zeros(1, 2), [0]
    return cm.attack(first, defense, test=test, eps=1, bounds=None, method=method, **settings)[
        0
    ].tolist()


def test_fpam_attacks_only_the_newest_model_and_returns_its_last_round():
    defense, shown = scripted(plane(-1, 1), plane(-1, -1))
    assert run(plane(1, 1), defense, "fpam", rounds=2) == [-1, -1]
    assert shown == [[1, 1], [-1, 1]]


def test_gmsa_avg_sums_over_all_models_and_returns_the_best_round():
    defense, shown = scripted(plane(-0.3, 0.1), plane(-1, 0), plane(1, -1))
    assert run(plane(0.1, 0.1), defense, "gmsa-avg", rounds=3) == [-1, 1]
    assert shown == [[1, 1], [-1, 1], [-1, 1]]
    defense, shown = scripted(plane(0.3, -0.01), plane(-1, -1))
    run(plane(-0.1, 0.1), defense, "gmsa-avg", rounds=2)
    assert shown == [[-1, 1], [1, 1]]


def test_gmsa_min_finds_the_point_that_is_worst_for_the_best_model():
    defense, shown = scripted(plane(-1, 1), plane(0, 1))
    run(plane(3, 1), defense, "gmsa-min", rounds=2)
    assert shown[1] == pytest.approx([0, 1], abs=0.04)


def test_gmsa_min_multiplies_its_steps_by_the_number_of_models(linear):
    attack = cm.attacks.GMSAMin(rounds=3, steps=5)
    result = cm.evaluate(linear.model, lambda m, x, s: m, **linear.game, eps=0.1, attacks=[attack])
    cost = result.attacks["gmsa-min"].cost
    assert (cost.defense_runs, cost.gradients) == (3, 200 * (6 + 11 + 16))


def test_pooled_corners_a_defense_that_dodges_the_last_attack():
    """The defense reads whichever feature the batch has left honest."""

    def dodge(model, x, source):
        honest = plane(1, 0.0) if x[0, 0] < x[0, 1] else plane(0.0, 1)
        return lambda batch: honest(batch - 0.5)

    def left(method):
        x = torch.zeros(1, 2)
        u = cm.attack(plane(1, -0.1), dodge, test=(x, [0]), eps=1, bounds=None, method=method)
        return u.min().item()

    assert left("pooled") > 0.5 > left("transfer")


def test_jfpam_alternates_pgd_on_the_objective_with_single_steps():
    steps = []

    class Offering:
        def __call__(self, model, x, source):
            return model

        def learner(self, model, x, source, total):
            steps.append(total)
            return self

        def objective(self):
            return lambda u: -u.sum()

        def step(self, u):
            steps.append((len(u), float(u.mean())))

    test = torch.zeros(10, 2), [0] * 10
    u = cm.attack(
        plane(1, 1),
        Offering(),
        test=test,
        eps=1,
        bounds=None,
        method="jfpam",
        rounds=2,
        minibatch=5,
    )
    assert steps == [4] + [(5, -1.0)] * 4
    assert u.equal(-torch.ones(10, 2))


def test_jfpam_raises_tents_entropy_and_runs_on_dann(net, test, source):
    def entropy(x):
        logits = cm.defenses.BatchNorm()(net, x)(x)
        return torch.distributions.Categorical(logits=logits).entropy().mean()

    keywords = {"test": test, "eps": 0.1, "method": "jfpam", "rounds": 3}
    assert entropy(cm.attack(net, cm.defenses.Tent(), **keywords)) > 2 * entropy(test[0])
    start = cm.attack(net, cm.defenses.DANN(), source=source, **keywords | {"rounds": 0})
    moved = cm.attack(net, cm.defenses.DANN(), source=source, **keywords)
    assert (moved - start).abs().mean() > 0.01


def test_jfpam_is_refused_without_an_objective(linear):
    with pytest.raises(cm.InputError, match="offers its objective"):
        cm.evaluate(
            linear.model, lambda *_: pytest.fail("ran"), **linear.game, eps=1, attacks=["jfpam"]
        )


def test_apgd_checkpoints_are_the_published_ones():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_apgd_halves_its_step_to_reach_a_peak_inside_the_ball():
    peak = torch.tensor([0.31, -0.62, 0.05])

    def bump(x):
        return torch.stack([torch.ones(len(x)), -(x - peak).square().sum(1)], 1)

    x = cm.attack(bump, test=(torch.zeros(4, 3), [0] * 4), eps=1, bounds=None, method="apgd-ce")
    assert (x - peak).abs().max() < 0.02


def test_surrogate_is_attacked_in_place_of_the_model():
    two, other = Linear(classes=2), Linear(classes=2, seed=1).model
    x = cm.attack(other, **two.game, eps=0.6, method="transfer", surrogate=two.model)
    assert accuracy(two.model, x, two.y) == two.robust_accuracy(0.6)


def test_a_random_model_is_attacked_through_its_noise():
    two = Linear(classes=2)

    def noisy(x):  # The same logits but for a little noise, and a gradient that is mostly noise
        jitter = (3 * torch.randn_like(x) * (x - x.detach())).sum(1) + 0.01 * torch.randn(len(x))
        return two.model(x) + torch.stack([jitter, -jitter], 1)

    result = cm.evaluate(noisy, **two.game, eps=0.6)
    assert result.robust_accuracy == pytest.approx(two.robust_accuracy(0.6), abs=0.02)


def test_only_wide_wins_are_shifted_and_their_gradient_is_shifted_back():
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(768, 2)), torch.rand(6, 3, 16, 16)
    seen, wide = [], torch.arange(6) < 3

    def loss(logits, rows):
        seen.append(logits.detach())
        return logits[:, 0] - 100  # No win is wide after this step, so nothing is blurred

    def check(view):
        for _ in range(6):
            gradient = _transferring(view, view.base(), loss, wide.clone())(x, torch.arange(6))[1]
            # A linear model's logit is its gradient times the input, whatever the shift.
            logits = (gradient * x).flatten(1).sum(1) + model[1].bias[0]
            torch.testing.assert_close(logits, seen[-1][:, 0])
            torch.testing.assert_close(seen[-1][3:], model(x)[3:])
        assert not all(torch.allclose(logits[:3], model(x)[:3], atol=1e-3) for logits in seen)
        return view.x

    cm.attack(model, test=(x, wide.long()), eps=0.1, method=check, bf16=False)
