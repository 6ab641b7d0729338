"""The Gaussian data model's closed forms, against sampling and against the rest of the library."""

import itertools

import pytest
import torch
from conftest import accuracy
from hypothesis import given
from hypothesis import strategies as st

import countermove as cm
from countermove.gaussian import Gaussian, Linear, Theorem1, mean_classifier, play

DATA = Gaussian(d=4, mu=(1.0, 0.2, -0.5, 0.0), sigma=0.8, shift=0.7)
weights = st.lists(st.integers(-9, 9), min_size=4, max_size=4)


def sampling_error(share, count):
    """Four standard errors."""
    return 4 * (share * (1 - share) / count) ** 0.5 + 1e-9


def test_bayes_accuracy_in_one_dimension():
    data = Gaussian()
    assert 1 - data.bayes_error() == pytest.approx(0.8413, abs=5e-5)
    measured = accuracy(data.bayes_classifier(), *data.sample(1_000_000))
    assert measured == pytest.approx(0.8413, abs=sampling_error(0.8413, 1_000_000))


@given(weights, st.floats(-3, 3))
def test_no_classifier_beats_the_bayes_classifier(theta, bias):
    assert DATA.standard_error(DATA.bayes_classifier()) == pytest.approx(DATA.bayes_error())
    assert DATA.standard_error(Linear(theta, bias)) >= DATA.bayes_error() - 1e-9


def test_positive_weights_are_bayes_optimal_only_in_one_dimension_or_along_mu():
    line, plane = Gaussian(), Gaussian(d=2)
    assert line.standard_error(Linear([0.01])) == pytest.approx(line.bayes_error())
    assert plane.standard_error(Linear([3, 3])) == pytest.approx(plane.bayes_error())
    assert plane.standard_error(Linear([1, 0.01])) > 1.9 * plane.bayes_error()


@given(weights, st.floats(0, 2), st.sampled_from([0, 1]))
def test_no_corner_of_the_box_is_worse_than_the_worst_perturbation(theta, eps, label):
    model, y = Linear(theta), torch.tensor([label])
    corners = eps * torch.tensor(list(itertools.product((-1.0, 1.0), repeat=4)))
    worst = model.worst_perturbation(y, eps)
    assert worst.abs().max() <= eps + 1e-6
    assert model(worst)[0, label] <= model(corners)[:, label].min() + 1e-5


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("l2", 0.5)])
def test_evaluate_finds_the_closed_form_robust_accuracy(norm, eps):
    model, (x, y) = Linear([1, 0.5, -0.4, 0.2], -0.6), DATA.sample(4000)
    result = cm.evaluate(model, test=(x, y), eps=eps, norm=norm, bounds=None, attacks="quick")
    exact = accuracy(model, x + model.worst_perturbation(y, eps, norm), y)
    assert result.robust_accuracy == pytest.approx(exact, abs=1e-9)
    for found, error in [
        (result.clean_accuracy, DATA.standard_error(model)),
        (result.robust_accuracy, DATA.robust_error(model, eps, norm)),
    ]:
        assert found == pytest.approx(1 - error, abs=sampling_error(error, len(y)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Gaussian(d=2, mu=(1, 2, 3)), "set d=3"),
        (lambda: Gaussian(sigma=0), "sigma"),
        (lambda: DATA.sample(0), "count"),
        (lambda: DATA.robust_error(Linear([1]), 0.1), "d=4"),
        (lambda: DATA.robust_error(Linear([1] * 4), -1), "budget"),
        (lambda: Linear([[1, 2]]), "row of finite weights"),
        (lambda: mean_classifier((torch.ones(2, 3), torch.tensor([-1, 1]))), "labels 0 and 1"),
        (lambda: Theorem1(d=10**12, n=500), "600 points"),
        (lambda: play(Theorem1(d=10**12), trials=0), "trials"),
        (lambda: play(Theorem1(d=10**12), explicit=True), "GiB"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(cm.InputError, match=cause):
        call()
