"""Folded and packed layers give the logits and the gradient of the model as written."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import countermove as cm
from countermove.runtime import winograd
from countermove.runtime.fast import Shortcuts, input_gradient, probe_loss
from countermove.runtime.frozen import Frozen
from countermove.runtime.layers import Geometry, Layer
from countermove.runtime.statistics import LiveStatistics

pairs = st.tuples(st.integers(1, 5), st.integers(1, 5))


@given(
    channels=st.sampled_from([1, 2, 3, 20]),
    kernel=pairs | st.none(),
    stride=st.sampled_from([(1, 1), (1, 1), (2, 2), (3, 3), (4, 4), (1, 2)]),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    size=st.tuples(st.integers(9, 14), st.integers(9, 14)),
    dilation=st.sampled_from([1, 1, 1, 2]),
    relu=st.booleans(),
)
def test_any_convolution_has_torchs_gradient(
    channels, kernel, stride, padding, size, dilation, relu
):
    torch.manual_seed(0)
    weight, bias = torch.randn(6, channels, *(kernel or stride)), torch.randn(6)
    x = torch.randn(2, channels, *size, requires_grad=True)
    geometry = Geometry(stride, padding, (dilation, dilation))
    plain = F.conv2d(x, weight, bias, *geometry)
    outputs = plain.relu() if relu else plain, Layer(weight, bias, geometry, relu)(x)
    slope = torch.randn_like(plain)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y, x, slope)[0] for y in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(
    count=st.integers(1, 40),
    size=st.tuples(st.integers(1, 13), st.integers(1, 13)),
    biased=st.booleans(),
    relu=st.booleans(),
)
def test_winograds_convolution_is_torchs(count, size, biased, relu):
    torch.manual_seed(0)
    weight, bias = torch.randn(5, 7, 3, 3), torch.randn(5) if biased else None
    x = torch.randn(count, 7, *size, requires_grad=True)
    plain, kernels = F.conv2d(x, weight, bias, padding=1), winograd.transformed(weight)
    slope, close = torch.randn_like(plain), {"atol": 2e-4, "rtol": 0}
    found = winograd.convolve(x.detach(), kernels, bias, relu)
    torch.testing.assert_close(found, plain.relu() if relu else plain, **close)
    (gradient,) = torch.autograd.grad(plain, x, slope)
    torch.testing.assert_close(winograd.backward(slope, kernels), gradient, **close)


def shaken(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in layer.weight, layer.bias, layer.running_mean, layer.running_var:
                values.data.uniform_(0.5, 1.5)
    return model.eval()


class Awkward(nn.Module):
    """One result that is read twice, one layer that is used twice, and a depthwise one."""

    def __init__(self):
        super().__init__()
        self.first, self.twice = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1)
        self.depthwise = nn.Conv2d(8, 8, 3, groups=8)
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(3))

    def forward(self, x):
        x = self.first(x)
        x = x + self.norms[0](x).relu()
        x = self.twice(self.norms[1](self.twice(x)).relu_())
        return F.relu(self.norms[2](self.depthwise(x))).mean((2, 3))


MODELS = {
    "digits": (cm.models.dann_digit_net, (1, 28, 28)),
    "pre-activation": (lambda: cm.models.PreActResNet(8), (3, 16, 16)),
    "awkward": (Awkward, (3, 12, 12)),
    "batch statistics": (lambda: LiveStatistics(Awkward()), (3, 12, 12)),
    "medians": (lambda: LiveStatistics(Awkward(), median=True), (3, 12, 12)),
    "wide, written to in place": (
        lambda: nn.Sequential(
            *(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.SiLU(inplace=True)),
            *(nn.Conv2d(64, 72, 3, padding=1), nn.ReLU(), nn.Flatten()),
        ),
        (64, 7, 8),
    ),
    "table": (
        lambda: nn.Sequential(
            nn.Linear(90, 200), nn.BatchNorm1d(200), nn.ReLU(), nn.Linear(200, 3)
        ),
        (90,),
    ),
    "sequence": (
        lambda: nn.Sequential(nn.Linear(130, 130), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten()),
        (4, 130),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_frozen_model_is_the_same_function(name, monkeypatch):
    monkeypatch.setattr(winograd, "_NARROW_VECTORS", True)
    make, shape = MODELS[name]
    model, x = shaken(make()), torch.rand(11, *shape)
    frozen = Frozen.of(model, torch.rand(5, *shape))
    assert frozen is not None
    plain = input_gradient(model, x, probe_loss, Shortcuts())
    folded = input_gradient(model, x, probe_loss, Shortcuts(frozen=frozen))
    for first, second in zip(plain, folded, strict=True):
        assert (first - second).norm() <= 1e-3 * first.norm()


def test_weights_that_change_later_are_read_afresh(net, test):
    model, x = shaken(Awkward()), torch.rand(5, 3, 12, 12)
    frozen = Frozen.of(model, x)
    with torch.no_grad():
        model.depthwise.weight.mul_(3)
        with frozen:
            logits = model(x)
        torch.testing.assert_close(logits, model(x))


def test_a_predictor_that_trains_itself_is_not_frozen():
    model = Awkward()

    @torch.enable_grad()
    def learning(x):
        model(x).sum().backward()
        return model(x)

    assert Frozen.of(learning, torch.rand(5, 3, 12, 12)) is None
