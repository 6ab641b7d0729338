"""Rule 8: a shortcut is taken only where it changes next to nothing."""

import copy

import pytest
import torch
import torch.nn.functional as F
from conftest import accuracy
from torch import nn

import countermove as cm
from countermove.runtime import fast
from countermove.runtime.device import choose_device
from countermove.runtime.statistics import LiveStatistics
from countermove.runtime.traits import Traits, footprint_of, traits_of


@pytest.fixture
def _bf16(monkeypatch):
    monkeypatch.setattr(fast, "has_bf16", lambda device: True)


def shortcuts(model, x, **keywords):
    x = (x[:16] + 0.1 * torch.rand_like(x[:16])).clamp(0, 1)
    chosen = fast.choose_shortcuts(model, x, footprint_of(model, x), **keywords)
    return chosen.channels_last, chosen.bf16


@pytest.mark.usefixtures("_bf16")
def test_an_ordinary_network_takes_every_shortcut(net, test):
    assert shortcuts(net, test[0]) == (True, True)
    assert shortcuts(net, test[0], bf16=False) == (True, False)
    assert shortcuts(lambda x: net[7](net[:6](x).view(len(x), -1)), test[0]) == (True, True)


def test_no_bf16_without_the_hardware(net, test, monkeypatch):
    monkeypatch.setattr(fast, "has_bf16", lambda device: False)
    assert shortcuts(net, test[0]) == (True, False)


@pytest.mark.usefixtures("_bf16")
def test_a_model_that_bf16_would_blind_is_attacked_in_float32(net, test):
    offset = copy.deepcopy(net)
    offset[0].bias.data -= 300 * offset[0].weight.sum((1, 2, 3))

    def fragile(x):
        return offset(x + 300)

    assert shortcuts(fragile, test[0]) == (True, False)
    found = [cm.attack(model, test=test, eps=0.06, method="pgd") for model in (net, fragile)]
    assert accuracy(net, found[1], test[1]) <= accuracy(net, found[0], test[1]) + 0.011


def test_a_model_that_depends_on_memory_layout_keeps_it(net, test):
    def strided(x):
        hidden = net[:6](x)
        return net[7](hidden.as_strided((len(x), 400), (400, 1)))

    assert shortcuts(strided, test[0]) == (False, False)


@pytest.mark.usefixtures("_bf16")
@pytest.mark.skipif(not fast.has_bf16(choose_device(None)), reason="needs bf16")
def test_bf16_costs_no_strength(net, test):
    fast_run, exact = (cm.evaluate(net, test=test, eps=0.06, bf16=bf16) for bf16 in (True, False))
    assert 0.1 < fast_run.robust_accuracy <= exact.robust_accuracy < exact.clean_accuracy - 0.1


def test_chunks_change_nothing_and_never_split_a_coupled_batch(net, test, monkeypatch):
    def attacked(defense):
        return cm.attack(
            net, defense, test=test, eps=0.1, method="pooled", rounds=2, steps=3, bf16=False
        )

    whole = attacked(None), attacked(cm.defenses.BatchNorm())
    monkeypatch.setattr("countermove.attacks.surrogate.chunk_rows", lambda *_: 7)
    for before, after in zip(
        whole, (attacked(None), attacked(cm.defenses.BatchNorm())), strict=True
    ):
        assert (before != after).float().mean() < 0.01


def test_attacks_compute_no_gradient_for_weights(linear):
    asked = []

    def watched(model, x, source):
        model.weight.register_hook(asked.append)
        return model

    cm.attack(linear.model, watched, **linear.game, eps=0.5, method="pooled", rounds=2)
    assert not asked


def test_traits(net, test):
    noisy = nn.Sequential(net, nn.Dropout(0.5))
    for predictor, expected in [
        (net, Traits(random=False, coupled=False)),
        (noisy, Traits(random=True, coupled=False)),
        (LiveStatistics(net), Traits(random=False, coupled=True)),
        (LiveStatistics(noisy), Traits(random=True, coupled=True)),
        (lambda x: net(x) * (1 + (len(x) > 50)), Traits(random=False, coupled=True)),
    ]:
        assert traits_of(predictor, test[0]) == expected


def test_a_defense_that_trains_under_autocast_sees_its_own_updates(linear):
    def trained(model, x, source):
        model.reset_parameters()
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for _ in range(30):
            with torch.autocast("cpu"):
                logits = model(source[0])
            optimizer.zero_grad()
            F.cross_entropy(logits.float(), source[1]).backward()
            optimizer.step()
        assert accuracy(lambda _: logits, None, source[1]) > 0.9
        return model

    labels = cm.predict(linear.model, trained, linear.x, source=(linear.x, linear.y), seed=0)
    assert (labels == linear.y).float().mean() > 0.9


def test_a_batch_that_cannot_fit_is_refused_early(net, test, monkeypatch):
    memory = type("Memory", (), {"total": 2**18})
    monkeypatch.setattr("psutil.virtual_memory", memory)
    with pytest.raises(cm.InputError, match="batch_size"):
        cm.evaluate(net, lambda *_: pytest.fail("ran"), test=test, eps=0.1)


@pytest.mark.parametrize("affine", [True, False])
def test_batch_statistics_stay_exact_in_channels_last_on_a_large_batch(affine):
    x, layer = torch.randn(60, 3, 100, 100).relu() + 1, nn.BatchNorm2d(3, affine=affine)
    exact, slope = copy.deepcopy(layer).double(), torch.randn_like(x)

    def derivatives(layer, x):
        y = layer(x.requires_grad_())
        (first,) = torch.autograd.grad((y * y * slope).sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(first.square().sum(), x)[0], layer.running_var

    with fast.Shortcuts(channels_last=True).applied(x.device):
        found = derivatives(layer, x.contiguous(memory_format=torch.channels_last))
    cases = zip(found, derivatives(exact, x.double()), [1e-6, 1e-3, 1e-3, 1e-6], strict=True)
    for ours, wanted, tolerance in cases:
        assert (ours - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("sizes", [(4, 80), (80, 4)])
def test_one_loss_may_pass_a_small_and_a_large_batch_through_batchnorm(sizes):
    plain = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4))
    quick, batches = copy.deepcopy(plain), [torch.rand(size, 3, 10, 10) for size in sizes]
    for model, channels_last in (plain, False), (quick, True):
        with fast.Shortcuts(channels_last).applied(torch.device("cpu")):
            loss = sum(model(batch).exp().mean() for batch in batches)
        loss.backward()
    torch.testing.assert_close(quick[0].weight.grad, plain[0].weight.grad)
    torch.testing.assert_close(quick.state_dict(), plain.state_dict())
