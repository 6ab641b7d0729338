"""Data and models as people have them give the clean result, or a message that names the cause."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Linear, codes, identity
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import countermove as cm

FAST = {"eps": 0.06, "attacks": cm.attacks.APGD(steps=10, targets=1), "bf16": False}


@pytest.fixture(scope="module")
def clean(net, test):
    result = cm.evaluate(net, test=test, **FAST)
    assert 0.1 < result.robust_accuracy < result.clean_accuracy - 0.1
    return result


def pixels(x):
    return (255 * x).round().byte()


FORMS = {
    "numpy": lambda x, y: (x.numpy(), y.numpy()),
    "float64": lambda x, y: (x.double(), y.float()),
    "big-endian": lambda x, y: (x.numpy().astype(">f4"), y.numpy().astype(">i2")),
    "uint8": lambda x, y: (pixels(x), y.byte()),
    "int64": lambda x, y: (pixels(x).long(), y.int()),
    "nhwc": lambda x, y: (pixels(x).permute(0, 2, 3, 1).numpy(), y),
    "nhw": lambda x, y: (x[:, 0], y),
    "lists": lambda x, y: [list(x), y.tolist()],
    "one-hot": lambda x, y: (x, F.one_hot(y)),
    "column": lambda x, y: (x, y[:, None]),
    "rounding": lambda x, y: (x - 3e-8, y),
    "requires-grad": lambda x, y: (x.clone().requires_grad_(), y),
    "mapping": lambda x, y: {"x": x, "y": y},
    "dataset": TensorDataset,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), 10),
    "shuffling-loader": lambda x, y: DataLoader(TensorDataset(x, y), 10, True, drop_last=True),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_of_data(net, test, clean, form):
    result = cm.evaluate(net, test=form(*test), **FAST)
    assert result.clean_accuracy == clean.clean_accuracy
    assert result.robust_accuracy == clean.robust_accuracy
    assert (result.adversarial - test[0]).abs().max() < 0.06 + 1e-6


class Wrapped(nn.Module):
    def __init__(self, net, forward):
        super().__init__()
        self.net, self.wrap = net, forward

    def forward(self, x):
        return self.wrap(self.net, x)


def purified(net, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(net(x).logsumexp(1).sum(), x)
    return net((x + 1e-3 * slope.sign()).detach())


HABITS = {
    "purified": purified,
    "softmax": lambda net, x: net(x).softmax(1),
    "times-1000": lambda net, x: 1000 * net(x),
    "dict": lambda net, x: {"features": x.flatten(1), "logits": net(x)},
    "tuple": lambda net, x: (net(x), x),
    "attribute": lambda net, x: SimpleNamespace(logits=net(x)),
    "trailing-ones": lambda net, x: net(x)[..., None, None],
    "in-place": lambda net, x: net(x.sub_(0.5) + 0.5),
    "quantised": lambda net, x: net(x.mul(255).byte() / 255),
    "rounded": lambda net, x: net(x.mul(255).round() / 255),
    "log-softmax": lambda net, x: net(x).log_softmax(1),
    "squeezed": lambda net, x: net(x).squeeze(),
    "numpy": lambda net, x: net(x).detach().numpy(),
    "numpy-inside": lambda net, x: net[3:](torch.from_numpy(net[:3](x).detach().numpy())),
    "integers-inside": lambda net, x: net[3:]((1000 * net[:3](x)).long() / 1000),
    "no-grad": torch.no_grad()(lambda net, x: net(x)),
    "keeps-its-output": lambda net, x: setattr(net, "last", net(x)) or net.last,
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_habits_of_models(net, test, clean, habit):
    result = cm.evaluate(Wrapped(copy.deepcopy(net), habit), test=test, **FAST)
    assert result.robust_accuracy == pytest.approx(clean.robust_accuracy, abs=0.035)


def weight_normed(net):
    nn.utils.weight_norm(net[7].requires_grad_())
    return net


def exported(net):
    shapes = ({0: torch.export.Dim.AUTO},)
    return torch.export.export(net, (torch.rand(4, 1, 28, 28),), dynamic_shapes=shapes).module()


KINDS = {
    "function": lambda net: lambda x: net(x),
    "parallel": nn.DataParallel,
    "compiled": torch.compile,
    "traced": torch.fx.symbolic_trace,
    "exported": exported,
    "int8": lambda net: torch.ao.quantization.quantize_dynamic(net, {nn.Linear}),
    "weight-norm": weight_normed,
    "channels-last": lambda net: net.to(memory_format=torch.channels_last),
}


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_kinds_of_models(net, test, clean, kind, tmp_path):
    result = cm.evaluate(kind(copy.deepcopy(net)), test=test, **FAST, out=tmp_path)
    assert result.robust_accuracy == pytest.approx(clean.robust_accuracy, abs=0.021)


@pytest.mark.parametrize("output", [lambda z: z, lambda z: z[:, None], torch.sigmoid])
def test_a_binary_model_with_one_score(output):
    two = Linear(classes=2)
    model = Wrapped(two.model, lambda net, x: output(net(x).diff()[:, 0]))
    assert cm.evaluate(model, **two.game, eps=0.6).robust_accuracy == two.robust_accuracy(0.6)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_precisions_of_models_and_inputs(net, test, clean, dtype):
    for model, x in (copy.deepcopy(net).to(dtype), test[0]), (net, test[0].to(dtype)):
        result = cm.evaluate(model, test=(x, test[1]), **FAST)
        assert result.robust_accuracy == pytest.approx(clean.robust_accuracy, abs=0.035)
        assert (result.adversarial.dtype, result.adversarial.shape) == (x.dtype, x.shape)


@pytest.mark.parametrize("scope", [torch.no_grad, torch.inference_mode])
def test_the_callers_autograd_mode_does_not_matter(net, test, clean, scope):
    with scope():
        model, data = copy.deepcopy(net), (test[0].clone(), test[1].clone())
        assert cm.evaluate(model, test=data, **FAST).robust_accuracy == clean.robust_accuracy
        labels = cm.predict(
            model, cm.defenses.DANN(steps=60, lr=0.01), data[0], source=data, seed=0
        )
    assert (labels == test[1]).float().mean() > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"test": ((x - 0.5) / 0.25, y)}, "looks normalised"),
        (lambda x, y: {"test": (255 * x, y)}, "x / 255"),
        (lambda x, y: {"test": (x, y + 1)}, "y - 1"),
        (lambda x, y: {"test": (x, y[1:])}, "96 inputs"),
        (lambda x, y: {"test": (x, y + 0.5)}, "whole numbers"),
        (lambda x, y: {"test": (x, ["cat"] * 96)}, "must be numbers"),
        (lambda x, y: {"test": (x / x, y)}, "NaN"),
        (lambda x, y: {"test": (x[:0], y[:0])}, "no inputs"),
        (lambda x, y: {"test": x}, "inputs and labels"),
        (lambda x, y: {"test": (x[..., :20], y)}, "can't take"),
        (lambda x, y: {"source": (x - 1, y)}, "source x runs from"),
        (lambda x, y: {"eps": 8}, "8/255"),
        (lambda x, y: {"norm": "l1"}, "norm='l1'"),
        (lambda x, y: {"bounds": (1, 0)}, "low < high"),
        (lambda x, y: {"game": "chess"}, "game='chess'"),
        (lambda x, y: {"batch_size": 0}, "batch_size=0"),
        (lambda x, y: {"trials": 0}, "trials=0"),
        (lambda x, y: {"order": "sorted"}, "order="),
        (lambda x, y: {"device": "abacus"}, "device="),
        (lambda x, y: {"attacks": ["fgsm"]}, "no attack 'fgsm'"),
        (lambda x, y: {"attacks": []}, "empty"),
        (lambda x, y: {"controlled": 40}, "share from 0 to 1"),
        (lambda x, y: {"controlled": 1.0}, "no other inputs"),
        (lambda x, y: {"controlled": 0.2, "batch_size": 1}, "is no input"),
        (lambda x, y: {"controlled": [3, 4]}, "mask of length 96"),
        (lambda x, y: {"target": y + 5}, "target runs"),
        (lambda x, y: {"fresh": (x, y)}, "minimax"),
    ],
)
def test_bad_input_is_refused_before_the_defense_runs(net, test, change, message):
    with pytest.raises(cm.InputError, match=message):
        cm.evaluate(
            net, lambda *_: pytest.fail("ran"), **{"test": test, "eps": 0.1} | change(*test)
        )


def test_ambiguous_and_self_changing_models_are_refused(net, test):
    def drifting(net, x):
        net[7].bias.data[0] += 0.01
        return net(x)

    for forward, message in [
        (lambda net, x: (net(x), x.flatten(1)), "2 tensors"),
        (lambda net, x: net(x).argmax(1, keepdim=True).expand(-1, 3), "float scores"),
        (drifting, "changes itself"),
    ]:
        with pytest.raises(cm.InputError, match=message):
            cm.evaluate(Wrapped(net, forward), test=test, eps=0.1)


def test_unknown_settings_are_refused(net, test):
    with pytest.raises(cm.InputError, match="PGD has no setting 'rounds'"):
        cm.attack(net, test=test, eps=0.1, method="PGD", rounds=3)


def test_no_budget_gives_clean_accuracy(net, test, clean):
    result = cm.evaluate(net, identity, test=test, eps=0)
    assert result.robust_accuracy == clean.clean_accuracy
    assert result.adversarial.equal(test[0])


def test_all_wrong_already_takes_no_gradient(net, test):
    result = cm.evaluate(net, test=(test[0], net(test[0]).argmin(1)), eps=0.1)
    assert (result.robust_accuracy, result.attacks["auto"].cost.gradients) == (0, 0)
    assert codes(result) == ["near-chance"]


def test_one_input(linear):
    result = cm.evaluate(linear.model, test=(linear.x[:1], linear.y[:1]), bounds=None, eps=5)
    assert (result.clean_accuracy, result.robust_accuracy) == (1, 0)


def test_nan_outputs_are_no_prediction(linear):
    labels = cm.predict(lambda x: linear.model(x) * np.nan, None, linear.x)
    assert (labels == -1).all()
