"""Tent's descendants, against loops on torch's own optimisers written from their papers."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from conftest import accuracy
from torch import nn
from torch.distributions import Categorical

import countermove as cm
from countermove.defenses import DENT, EATA, MEMO, RMC, SAR, TLDR, CoTTA, MedBN, Tent, cotta, memo
from countermove.defenses.augmentations import augmix, distort
from countermove.defenses.optimisers import Descent
from countermove.runtime.statistics import FrozenStatistics


@pytest.fixture
def fog(test):
    """Three batches on which the model is unsure."""
    return (0.3 * test[0].double() + 0.4 * torch.rand(96, 1, 28, 28)).split(32)


@pytest.fixture
def peer(net):
    return copy.deepcopy(net).double().train()


def affine(peer):
    return [weight.requires_grad_() for i in (1, 4) for weight in peer[i].parameters()]


def entropy(logits):
    return Categorical(logits=logits).entropy()


def stream(defense, net, batches, source=None):
    state = None
    for x in batches:
        adapted, state = defense(copy.deepcopy(net).double(), x, source, state=state)
        yield adapted(x)


def test_eata(net, peer, fog, source):
    xs = source[0][:64].double()
    weights, origin = affine(peer), [weight.clone() for weight in affine(peer)]
    logits = peer(xs)
    fisher = [g**2 for g in torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), weights)]
    optimizer, typical, limit = torch.optim.SGD(weights, 0.1, 0.9), None, 0.4 * math.log(10)
    ours = stream(EATA(lr=0.1, penalty=500), net, fog * 2, (xs, source[1][:64]))
    for x, answer in zip(fog * 2, ours, strict=True):
        logits = peer(x)
        torch.testing.assert_close(answer, logits)
        kept = logits[entropy(logits) < limit]
        if typical is not None:
            kept = kept[F.cosine_similarity(kept.softmax(1), typical[None]) < 0.4]
        assert 0 < len(kept) < len(x)
        mean = kept.softmax(1).mean(0).detach()
        typical = mean if typical is None else 0.9 * typical + 0.1 * mean
        loss = (entropy(kept) / (entropy(kept).detach() - limit).exp()).mean()
        for f, weight, old in zip(fisher, weights, origin, strict=True):
            loss = loss + 500 * (f * (weight - old.detach()) ** 2).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def test_sar(net, peer, fog):
    weights, limit = affine(peer), 0.4 * math.log(10)
    optimizer = torch.optim.SGD(weights, 0.1, 0.9)
    for x, answer in zip(fog, stream(SAR(lr=0.1, reset_below=0), net, fog), strict=True):
        logits = peer(x)
        torch.testing.assert_close(answer, logits)
        reliable = entropy(logits) < limit
        slopes = torch.autograd.grad(entropy(logits)[reliable].mean(), weights)
        pushes = [0.05 * slope / torch.cat(slopes).norm() for slope in slopes]
        for weight, push in zip(weights, pushes, strict=True):
            weight.data += push
        again = entropy(peer(x))[reliable]
        optimizer.zero_grad()
        again[again < limit].mean().backward()
        for weight, push in zip(weights, pushes, strict=True):
            weight.data -= push
        optimizer.step()


def test_sar_resets_when_entropy_is_low_and_leaves_the_top_alone(net, peer, fog):
    for x, answer in zip(fog, stream(SAR(lr=0.1, reset_below=9), net, fog), strict=True):
        torch.testing.assert_close(answer, peer(x))
    assert len(SAR(frozen=["4"]).tunable(peer).origin()) == 2 * 8


@pytest.mark.parametrize("confidence", [0, 1])
def test_cotta(net, peer, fog, confidence, monkeypatch):
    monkeypatch.setattr(cotta, "distort", lambda x, flip: x.flip(3))
    teacher, optimizer = copy.deepcopy(peer), torch.optim.Adam(peer.requires_grad_().parameters())
    defense = CoTTA(decay=0.5, restore=0, confidence=confidence, views=2)
    for x, answer in zip(fog, stream(defense, net, fog), strict=True):
        taught = teacher(x.flip(3) if confidence else x).detach()
        torch.testing.assert_close(answer, taught, atol=1e-5, rtol=1e-5)
        optimizer.zero_grad()
        F.cross_entropy(peer(x), taught.softmax(1)).backward()
        optimizer.step()
        for slow, fast in zip(teacher.parameters(), peer.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.5)


def test_cotta_restores_its_share_of_the_weights(net, test):
    _, state = CoTTA(restore=0.3, confidence=1, views=1)(copy.deepcopy(net), test[0])
    origin = nn.utils.parameters_to_vector(net.parameters())
    assert (state.weights == origin).float().mean() == pytest.approx(0.3, abs=0.03)


def test_memo_adapts_to_each_image_alone(net, fog, monkeypatch):
    shifts = torch.linspace(0, 0.3, 4).view(4, 1, 1, 1)
    monkeypatch.setattr(memo, "augmix", lambda x, flip: x + shifts)
    x = fog[0][:3]
    ours = MEMO(views=4, lr=0.05)(copy.deepcopy(net).double(), x)(x)
    for image, answer in zip(x.split(1), ours, strict=True):
        peer = copy.deepcopy(net).double().requires_grad_()
        Categorical(peer(image + shifts).softmax(1).mean(0)).entropy().backward()
        torch.optim.SGD(peer.parameters(), 0.05).step()
        torch.testing.assert_close(answer, peer(image)[0])


def test_adamod_is_adam_held_back_at_first():
    start, gradient = Descent(torch.zeros(3).double()), torch.tensor([1.0, -20, 0.3]).double()
    uncapped = start.adamod(gradient, 0.1, 0.9, beta3=0).adamod(gradient / 2, 0.1, 0.9, beta3=0)
    adam = start.adam(gradient, 0.1).adam(gradient / 2, 0.1)
    torch.testing.assert_close(uncapped.weights, adam.weights, atol=1e-6, rtol=0)
    first = start.adamod(gradient, 0.1, 0.99, beta3=0.6).weights
    torch.testing.assert_close(first, -0.4 * 0.1 * gradient.sign(), atol=1e-6, rtol=0)


def test_dent_gives_each_input_its_own_scales_and_shifts(net, fog):
    x = fog[0][:6]
    peers = [copy.deepcopy(net).double() for _ in x]
    weights = [weight for peer in peers for weight in affine(peer)]

    def logits():
        return torch.cat([peer(row) for peer, row in zip(peers, x.split(1), strict=True)])

    state = Descent(nn.utils.parameters_to_vector(weights).detach())
    for _ in range(6):
        loss = entropy(logits()).mean() - Categorical(logits().softmax(1).mean(0)).entropy()
        state = state.adamod(torch.cat(torch.autograd.grad(loss, weights)), 6e-3, 0.99, 0.6)
        nn.utils.vector_to_parameters(state.weights, weights)
    torch.testing.assert_close(DENT()(copy.deepcopy(net).double(), x)(x), logits())


def test_medbn_centres_on_the_median_whatever_a_minority_does():
    model, x = nn.Sequential(nn.BatchNorm1d(2, eps=0)).double(), torch.randn(11, 2).double()
    x[:3] = 1000
    centred = x - x.sort(0).values[5]
    for adapted in MedBN()(model, x), Tent(statistics="median")(model, x)[0]:
        for batch in x, x.clone().requires_grad_():
            torch.testing.assert_close(adapted(batch), centred / centred.square().mean(0).sqrt())
        torch.testing.assert_close(FrozenStatistics(adapted, x)(x[4:6]), adapted(x)[4:6])


@pytest.mark.parametrize("view", [augmix, distort])
@pytest.mark.parametrize("shape", [(6, 3, 16, 24), (6, 1, 28, 28)])
def test_views_are_varied_images_that_resemble_the_original(view, shape):
    x = torch.linspace(0.1, 0.9, shape[2]).view(-1, 1).expand(shape)
    views = torch.stack([view(x, True) for _ in range(20)])
    assert views.shape[1:] == shape
    assert -1e-5 <= views.min() < views.max() <= 1 + 1e-5
    assert views.std(0).mean() > 0.03
    assert torch.corrcoef(torch.stack([views.mean((0, 1)).flatten(), x[0].flatten()]))[0, 1] > 0.8


def test_rmc_undoes_a_transfer_attack_and_keeps_what_it_learnt(net, test, source):
    x, y = (values[:8] for values in test)
    attacked = cm.attack(net, test=(x, y), eps=0.2, method="pgd")
    small = tuple(values[:500] for values in source)
    defense = RMC(
        eps=0.2, copies=1, attack_steps=10, neighbours=64, lr=3e-3, epochs=8, minibatch=64
    )
    labels = cm.predict(net, defense, attacked, source=small, seed=0)
    assert (labels == y).float().mean() > accuracy(net, attacked, y) + 0.4
    _, first = defense(copy.deepcopy(net), x[:1], small)
    _, second = defense(copy.deepcopy(net), x[:1], small, state=copy.deepcopy(first))
    assert second.moments["0.step"] == 2 * first.moments["0.step"]


def test_tldr_makes_the_test_inputs_stable(net, test, source):
    x, y = test
    rejected = []
    for weight in 0, 0.5:
        defense = TLDR(eps=0.1, radius=1, steps=80, lr=0.01, attack_steps=1, test_weight=weight)
        labels = cm.predict(net, defense, x, source=source, seed=0)
        rejected.append(int((labels == -1).sum()))
        assert (labels == y)[labels >= 0].float().mean() > 0.85
    assert rejected[1] < rejected[0] / 2


@pytest.mark.parametrize(
    ("defense", "message"),
    [
        (DENT(), "normalisation layer"),
        (EATA(), "normalisation layer"),
        (MEMO(), "images in"),
        (CoTTA(), "images in"),
        (RMC(), "source="),
        (TLDR(), "source="),
    ],
)
def test_what_cannot_work_is_refused(linear, defense, message):
    with pytest.raises(cm.InputError, match=message):
        cm.predict(linear.model, defense, linear.x, bounds=None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", [DENT, EATA, SAR, CoTTA, MEMO, MedBN])
def test_defaults_keep_clean_accuracy_in_any_precision(net, test, kind, dtype):
    x, y = (values[: 9 if kind is MEMO else 65] for values in test)
    defense = kind(flip=False, views=4) if kind in (CoTTA, MEMO) else kind()
    labels = cm.predict(copy.deepcopy(net).to(dtype), defense, x, seed=0)
    assert (labels == y).float().mean() > 0.7
