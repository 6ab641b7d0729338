"""Budgets, projections and the parsing of eps, as properties."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import countermove as cm
from countermove.grid import Grid
from countermove.referee.attacker import admit
from countermove.referee.options import Options, read_threat
from countermove.threat import Threat

seeds = st.integers(0, 2**31)
threats = st.builds(
    Threat, st.floats(1e-4, 1), st.sampled_from(["linf", "l2"]), st.sampled_from([(0, 1), None])
)


def draw(seed, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    x = (1.4 * torch.rand(6, 2, 5, generator=generator) - 0.2).clamp(0, 1).to(dtype)
    return x, x + torch.randn(x.shape, generator=generator).to(dtype), generator


def assert_allowed(points, x, threat):
    change = (points.double() - x.double()).flatten(1)
    assert change.norm(p=np.inf if threat.norm == "linf" else 2, dim=1).max() <= threat.eps + 1e-12
    if threat.bounds:
        assert 0 <= points.min() <= points.max() <= 1


@given(seeds, threats)
def test_samples_and_projections_are_allowed_and_stay_put(seed, threat):
    x, far, generator = draw(seed)
    ball = threat.around(x)
    for points in ball.sample(generator), ball.project(far):
        assert_allowed(points, x, threat)
        assert not points.equal(x)
        torch.testing.assert_close(ball.project(points), points)


@given(seeds, threats)
def test_rows_not_owned_never_move(seed, threat):
    x, far, generator = draw(seed)
    owned = torch.arange(6) % 2 == 0
    ball = threat.around(x, owned)
    assert ball.project(far)[~owned].equal(x[~owned])
    assert ball.sample(generator)[~owned].equal(x[~owned])


@given(seeds, st.floats(0.05, 0.7))
def test_l2_projection_is_the_nearest_point_of_ball_and_box(seed, eps):
    x, far, _ = draw(seed)
    for center, point, ours in zip(x, far, Threat(eps, "l2").around(x).project(far), strict=True):

        def along(t, center=center, point=point):
            return (center + t * (point - center)).clamp(0, 1)

        def excess(t, center=center, along=along):
            return float((along(t) - center).norm()) - eps

        expected = along(1 if excess(1) <= 0 else brentq(excess, 0, 1))
        torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


@given(seeds, threats, st.sampled_from([torch.float16, torch.bfloat16, torch.float32]))
def test_admitted_inputs_are_in_budget_in_the_callers_precision(seed, threat, dtype):
    x, far, _ = draw(seed, dtype)
    points = threat.around(x.float()).project(far.float())
    admitted = admit(points, x, torch.ones(6, dtype=torch.bool), threat, Grid(dtype))
    assert admitted.dtype == dtype
    assert_allowed(admitted, x, threat)
    assert (admitted.float() - points).abs().max() <= 4 * torch.finfo(dtype).eps


@given(st.integers(0, 255), st.sampled_from(["{}/255", " {} / 255 "]))
def test_eps_as_a_fraction(level, form):
    assert read_threat(form.format(level), Options()).eps == level / 255


@given(st.text(max_size=6))
def test_any_text_is_a_budget_or_an_input_error(text):
    try:
        eps = read_threat(text, Options()).eps
    except cm.InputError:
        return
    assert 0 <= eps <= 1


@pytest.mark.parametrize("eps", [-0.1, "1/0", "eight", None, float("nan"), float("inf"), [0.1]])
def test_bad_budgets_are_refused(eps):
    with pytest.raises(cm.InputError, match="eps"):
        read_threat(eps, Options())


@given(st.integers(0, 999), st.sampled_from(["linf", "l2"]), st.floats(0, 1))
def test_pixels_stay_on_the_grid_and_in_budget(seed, norm, eps):
    generator = torch.Generator().manual_seed(seed)
    ball = Threat(eps, norm).around(torch.randint(256, (6, 30), generator=generator) / 255)
    points = ball.sample(generator)
    snapped = Grid(torch.float32, pixels=True).snap(points, ball)
    assert snapped.equal((255 * snapped).round().byte() / 255)
    assert (snapped - points).abs().max() <= 1 / 255
    assert ball.length(snapped - ball.center).max() <= eps + 1e-6
    assert Grid(torch.float32, pixels=True).snap(snapped, ball).equal(snapped)
