"""The second paper: adversarial training of a linear classifier, and its expected dynamics."""

from fractions import Fraction
from itertools import pairwise

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

from countermove.gaussian import (
    Gaussian,
    Linear,
    Objective,
    Schedule,
    expected_path,
    positive_share,
    train,
)

LOSSES = {
    "linear": lambda margins, _: -margins,
    "cross-entropy": lambda margins, _: functional.softplus(-margins),
    "hinge": lambda margins, margin: (margin - margins).relu(),
}


def test_side_by_side_training_is_autograd_on_the_worst_perturbation():
    x, y = Gaussian(d=5, shift=0.5).sample(50)
    start = Linear(torch.randn(5), 0.3)
    objectives = [
        Objective(loss=loss, eps=eps, intercept=intercept, margin=margin)
        for loss in LOSSES
        for eps, intercept, margin in [(0, True, 1), (0.4, True, 0), (1.5, False, 1)]
    ]
    histories = train((x, y), objectives, Schedule(epochs=8, minibatch=50, lr=0.1), start)
    for one, history in zip(objectives, histories, strict=True):
        model = Linear(start.theta, start.bias * one.intercept)
        optimiser = torch.optim.SGD(list(model.parameters())[: 1 + one.intercept], lr=0.1)
        for _ in range(8):
            optimiser.zero_grad()
            margins = (2 * y - 1) * model(x + model.worst_perturbation(y, one.eps)).diff()[:, 0]
            LOSSES[one.loss](margins, one.margin).mean().backward()
            optimiser.step()
        assert torch.allclose(history.theta[-1], model.theta, atol=1e-5)
        assert torch.allclose(history.bias[-1], model.bias, atol=1e-5)
        assert history.accuracy((x, y))[-1] == (model(x).argmax(1) == y).double().mean()


def test_example_1_is_a_cycle_of_six_with_one_negative_step():
    r = Fraction(1, 1000)
    path = expected_path(r, Fraction(1), Fraction(3, 2), Fraction(1, 2), 12)
    assert [4 * (theta - r) for theta in path] == [0, -1, 4, 3, 2, 1] * 2 + [0]
    # Training follows the same path when the data has next to no noise.
    source, schedule = Gaussian(sigma=1e-9).sample(1), Schedule(epochs=12, lr=0.5)
    [history] = train(source, [Objective(eps=1.5)], schedule, Linear([float(r)]))
    assert history.theta[:, 0].tolist() == pytest.approx([*map(float, path)], abs=1e-5)
    assert history.positive_share == pytest.approx(5 / 6) == positive_share(1, 1.5)


def test_the_share_of_positive_steps():
    steps, budgets = 10_000, (0.5, 1.5, 2, 4, 10, 20)
    objectives = [Objective(loss=loss, eps=eps) for loss in LOSSES for eps in budgets]
    schedule = Schedule(epochs=1, minibatch=1)
    histories = train(Gaussian().sample(steps), objectives, schedule, Linear([1e-4]))
    for one, history in zip(objectives, histories, strict=True):
        # The steps cancel, so the share errs by the sample mean's error over 2ε. Four of those.
        error = 4 / (2 * one.eps * steps**0.5) + 2 / steps
        if one.loss == "cross-entropy":  # Its slope is about 1/2 only while εθ is small
            error += 0.01
        assert history.positive_share == pytest.approx(positive_share(1, one.eps), abs=error)


def fractions(low, high):
    return st.integers(round(10 * low), round(10 * high)).map(lambda n: Fraction(n, 10))


@given(fractions(-2, 2), fractions(0.5, 2), fractions(1.2, 12), fractions(0.2, 1))
def test_propositions_2_to_4(start, mu, ratio, lr):
    path = expected_path(start, mu, ratio * mu, lr, 300)
    assume(0 not in path)
    assert min(path[-30:]) < 0 < max(path[-30:])  # Proposition 2
    steps = list(pairwise(path[next(k for k, theta in enumerate(path) if theta > 0) :]))
    assert all(after > 0 for before, after in steps if before < 0)  # Proposition 3
    assert any(before > 0 and after > 0 for before, after in steps[-30:])  # Proposition 4


@given(st.integers(2, 9), fractions(0.5, 2), fractions(0.2, 1))
def test_proposition_2_fails_on_a_path_that_keeps_landing_on_zero(s, mu, lr):
    path = expected_path(Fraction(0), mu, mu * s / (s - 1), lr, s)
    assert path[-1] == min(path) == 0


def test_only_the_linear_loss_cannot_learn_an_intercept():
    data, schedule = Gaussian(mu=3, shift=5), Schedule(epochs=10, minibatch=20, lr=0.05)
    objectives = [Objective(loss=loss, intercept=True, margin=0) for loss in LOSSES]
    histories = train(data.sample(2000), objectives, schedule)
    linear, *others = (data.standard_error(history.classifier()) for history in histories)
    assert linear > 0.45
    assert max(others) < 0.02
