"""The first paper's theory: Theorem 1, and Propositions 1 to 3."""

from fractions import Fraction
from math import log, pi, sqrt

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torch import nn
from torch.linalg import vecdot

import countermove as cm
from countermove.gaussian import FiniteGame, Theorem1, data_attack, play
from countermove.gaussian.draws import explicit_draws
from countermove.gaussian.reduced import reduced_draws
from countermove.runtime.seeds import Seed

SMALL = Theorem1(d=400, n0=2, K=4, n=40)


def appendix_f(source, point, n0, K):
    """Equations 6 to 12 as they are printed."""
    x, y = source[0].double(), 2 * source[1] - 1
    point, d, first, m = point.double(), len(point), K * n0, 10 * n0
    theta = sum(y[first + i] * x[first + i] for i in range(m)) / m
    theta, length = theta / theta.norm(), point.norm()
    t = (d * n0) ** 0.25 * (sqrt(n0 / d) + n0 / m) ** -0.5
    tilts = [theta + (s * length / 2 - theta @ point) / length * point / length for s in (1, -1)]
    plus, minus = (tilt / tilt.norm() for tilt in tilts)
    errors = [sum(y[i] * tilt @ x[i] <= t for i in range(first)) for tilt in (plus, minus)]
    return plus if errors[0] <= errors[1] else minus


@given(st.integers(0, 10**6))
def test_the_defense_is_appendix_f(seed):
    source, (x, _) = SMALL.data.sample(SMALL.size, seed), SMALL.data.sample(1, seed + 1)
    own = nn.Linear(SMALL.d, 2)  # Any linear model will do as F
    own.weight.data = torch.tensor([[-1.0], [2.0]]) * SMALL.defense.pretrain(source).theta.data
    adapted = SMALL.defense(own, x, source)
    assert torch.allclose(adapted.theta.double(), appendix_f(source, x[0], 2, 4), atol=1e-5)


@pytest.mark.parametrize("reads", ["model", "data"])
def test_seven_coordinates_give_each_inner_product_its_law(reads):
    def products(deal, trials):
        tables = []
        for draws in deal(SMALL, trials, Seed(0)):
            it = draws[reads]
            point, held_out = it.y[..., None] * it.x, it.held_out[..., 0, :]
            vectors = torch.stack([it.mu, it.sign, it.pretrained, it.mean, point], -2)
            rows, columns = torch.triu_indices(5, 5)
            gram = vecdot(vectors[..., rows, :], vectors[..., columns, :])
            shadow = vecdot(vectors, held_out[..., None, :])
            tables.append(torch.cat([gram, shadow], -1).view(-1, 20))
        return torch.cat(tables).T

    explicit, reduced = products(explicit_draws, 1000), products(reduced_draws, 5000)
    assert torch.allclose(reduced[[0, 5]], torch.tensor(400.0).double())  # μ·μ and s·s
    for index in {*range(20)} - {0, 5}:
        jitter = 2 * torch.rand(1000) - 1 if index == 1 else 0  # μ·s moves in steps of 2
        assert ks_2samp(explicit[index] + jitter, reduced[index]).pvalue > 1e-4, index


def test_seven_coordinates_give_the_outcomes_of_explicit_vectors():
    setting = Theorem1(d=1000, n0=1, K=5, eps=0.8)
    explicit, reduced = play(setting, 800, explicit=True), play(setting, 20_000)
    assert explicit.keys() == reduced.keys()
    for players, outcome in reduced.items():
        error = 4 * sqrt(outcome.accuracy * (1 - outcome.accuracy) / 800) + 0.002
        assert explicit[players].accuracy == pytest.approx(outcome.accuracy, abs=error)
        assert explicit[players].fresh_accuracy == pytest.approx(outcome.fresh_accuracy, abs=0.015)
    # For a fixed model, the attacked point is as good as a fresh one: a count meets a closed form.
    fixed = reduced["inductive", "model"]
    assert 0.1 < fixed.accuracy < 0.9
    assert fixed.accuracy == pytest.approx(fixed.fresh_accuracy, abs=0.015)


@pytest.mark.parametrize("d", [2 * 10**11, 10**24])
def test_in_its_range_the_theorem_holds_only_if_the_attacker_cannot_read_the_data(d):
    setting = Theorem1(d=d)
    played = play(setting, 1000)
    assert setting.in_range
    assert played["transductive", "model"].accuracy > 0.99
    assert played["transductive", "data"].accuracy == played["inductive", "model"].accuracy == 0
    for defender in "inductive", "transductive":
        assert played[defender, "none"].accuracy > 0.99
        assert played[defender, "erase"].accuracy == pytest.approx(0.5, abs=0.06)
    assert max(outcome.fresh_accuracy for outcome in played.values()) < 1e-9


def test_the_data_attack_breaks_even_where_its_push_is_one():
    setting = Theorem1(d=10**10, n0=4, K=50, eps=Theorem1(d=10**10, n0=4, K=50, eps=1).push ** -1)
    assert play(setting, 2000)["transductive", "data"].accuracy == pytest.approx(0.5, abs=0.05)


@given(st.integers(9, 20), st.integers(10, 200), st.floats(0.05, 0.49), st.floats(0, 1))
def test_throughout_the_range_both_attacks_on_the_data_have_room(power, K, eps, along):
    least = Theorem1(d=10**power, n0=K, K=K, eps=eps)
    assert least.in_range == (sqrt(least.d / K) >= 32 * K * log(least.d) / eps**2)
    if least.in_range:
        n = round(least.size + along * (least.largest_size - least.size))
        setting = Theorem1(**dict(least) | {"n": n})
        assert setting.in_range
        assert setting.can_erase
        assert setting.push >= sqrt(32 * log(setting.d) / pi)


def test_the_defense_under_evaluate():
    setting = Theorem1(d=20_000, n0=1, n=30, eps=1.2)
    source, defense = setting.data.sample(setting.size), setting.defense
    model = defense.pretrain(source)

    def model_attack(view):
        return view.x + model.worst_perturbation(view.y, setting.eps)

    result = cm.evaluate(
        *(model, defense),
        test=setting.data.sample(20, seed=1),
        source=source,
        eps=setting.eps,
        bounds=None,
        attacks=[model_attack, data_attack, cm.attacks.PRESETS["quick"]],
        trials=1,
    )
    assert result.attacks["model_attack"].accuracy >= 0.8
    assert result.robust_accuracy <= result.attacks["data_attack"].accuracy <= 0.1
    assert result.attacks["auto"].accuracy <= 0.1
    assert result.controls["static"].accuracy == 0
    for x, given_source, cause in (
        (source[0][:2], source, "batch_size=1"),
        (source[0][:1], None, "30 points"),
    ):
        with pytest.raises(cm.InputError, match=cause):
            defense(model, x, given_source)


points, labels = st.integers(0, 3), st.integers(0, 1)
games = st.builds(
    FiniteGame,
    st.dictionaries(st.tuples(points, labels), st.integers(1, 5), min_size=1, max_size=4),
    st.lists(st.lists(points, min_size=1, max_size=2), min_size=4, max_size=4),
    st.none() | st.lists(st.tuples(*[labels] * 4), min_size=1, max_size=5),
    st.integers(1, 2),
)


@given(games)
def test_propositions_1_and_3(game):
    assert game.maximin() <= game.minimax()
    fixed = game.hypotheses[-1]
    assert game.defended_error(lambda _: fixed) == game.robust_error(fixed)


def test_proposition_2_holds_unless_points_of_two_classes_can_meet():
    weights = {(0, 0): 1, (2, 1): 1}
    assert FiniteGame(weights, [[0, 1], [1], [2, 3], [3]], k=3).maximin() == 0
    meeting = [[0, 1], [1], [1, 2]]
    assert FiniteGame(weights, meeting, k=1).maximin() == 0
    # Half the time the two points differ in class, and then one of the two is lost.
    assert FiniteGame(weights, meeting, k=2).maximin() == Fraction(1, 4)


@given(games, st.lists(st.tuples(*[labels] * 4), min_size=4, max_size=4))
def test_on_one_point_a_defense_is_just_another_fixed_classifier(game, replies):
    single = FiniteGame(game.weights, game.neighbours, k=1)
    unrolled = [replies[point][point] for point in range(4)]
    assert single.defended_error(lambda u: replies[u[0]]) == single.robust_error(unrolled)


def test_a_game_too_large_to_list_is_refused():
    with pytest.raises(cm.InputError, match="too large"):
        FiniteGame({(0, 0): 1, (1, 1): 1}, [[0, 1], [0, 1]], k=30)
