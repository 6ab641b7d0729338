"""Gradients through a defense's updates, and the attacks that use them."""

import copy
from unittest.mock import Mock

import pytest
import torch
from conftest import codes
from torch import nn

import countermove as cm
from countermove.attacks import bilevel, drift
from countermove.attacks.drift import misleading_gradient
from countermove.defenses import DENT, EATA, MEMO, SAR, CoTTA, Tent
from countermove.runtime.effort import bytes_held, effort_of

SMOOTH = {
    "tent": Tent(lr=0.1, steps=2, predict="after"),
    "tent-median": Tent(lr=0.1, statistics="median"),
    "eata": EATA(lr=0.5, margin=2, similarity=2, penalty=5),
    "sar": SAR(lr=0.5, margin=2, radius=0.5, reset_below=0),
    "cotta": CoTTA(lr=0.1, steps=2, decay=0.5, restore=0.2, confidence=1, views=1),
    "dent": DENT(lr=0.1, steps=2),
    "memo": MEMO(lr=0.5, steps=2, views=3),
}


def tiny():
    layers = nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3)).double().eval()


@pytest.mark.parametrize("defense", SMOOTH.values(), ids=SMOOTH)
def test_gradients_agree_with_finite_differences(defense):
    x, later, source, direction = (0.2 + 0.6 * torch.rand(5, 1, 4, 4).double() for _ in range(4))
    unrolled, contrast = defense.unrolled(tiny(), x, (source, None)), torch.randn(15, 3)

    def loss(x, depth=9):
        torch.manual_seed(1)
        return (contrast * torch.cat(unrolled([x, later, later], depth))).sum()

    def slope(depth):
        (gradient,) = torch.autograd.grad(loss(x.requires_grad_(), depth), x)
        return float((gradient * direction).sum())

    step = 1e-6 * direction
    difference = (loss(x + step) - loss(x - step)).item() / 2e-6
    assert slope(9) == pytest.approx(difference, rel=1e-4)
    assert slope(0) != pytest.approx(difference, rel=1e-3)


@pytest.mark.parametrize("defense", SMOOTH.values(), ids=SMOOTH)
def test_the_code_that_is_differentiated_is_the_code_that_defends(defense):
    model, x = tiny(), torch.rand(5, 1, 4, 4).double()
    if isinstance(defense, CoTTA):  # An update that no one feels is left out, and draws no numbers
        defense = defense.model_copy(update={"predict": "after"})
    torch.manual_seed(1)
    answer = defense(copy.deepcopy(model), x, None)
    defended = (answer[0] if isinstance(answer, tuple) else answer)(x)
    torch.manual_seed(1)
    unrolled = defense.unrolled(model, x, None)([x.clone().requires_grad_()], 9)
    torch.testing.assert_close(unrolled[0], defended)


def test_depth_follows_the_memory(net, test, monkeypatch):
    x, depths = test[0][:8], []
    defense = Tent(steps=5, predict="after")
    unrolled = defense.unrolled(copy.deepcopy(net), x, None)
    needed = bytes_held(lambda: unrolled([x.clone().requires_grad_()], 3))

    def watch(view):
        depths.append(bilevel.depth_that_fits(view, unrolled))
        return view.x

    for memory in 4.01 * needed, 3.9 * needed, 1000:
        monkeypatch.setattr(bilevel, "total_memory", lambda device, memory=memory: memory)
        cm.attack(net, defense, test=(x, test[1][:8]), eps=0.1, method=watch)
    assert depths == [3, 2, 0]


def test_effort_is_counted_and_cut_off(net, test):
    once = effort_of(lambda: net(test[0])).numbers
    assert effort_of(lambda: [net(test[0]) for _ in range(3)]).numbers == 3 * once
    assert effort_of(lambda: [net(test[0]) for _ in range(10**9)], 5 * once).numbers == torch.inf


def test_only_the_update_lets_poison_through(net, test):
    defense = EATA(lr=1, margin=2, statistics="source", predict="after")
    keywords = {"test": test, "eps": 1.0, "controlled": 0.5, "batch_size": 96, "trials": 1}
    attacks = [cm.attacks.DIA(steps=20), cm.attacks.Bilevel(steps=20)]
    result = cm.evaluate(net, defense, attacks=attacks, **keywords)
    assert result.attacks["bilevel"].accuracy < result.attacks["dia"].accuracy - 0.2


class Gate(nn.Module):
    """As in MobileNetV3."""

    def forward(self, x):
        return x * nn.Hardsigmoid(inplace=True)(x.clone())


class Attention(nn.Module):
    def forward(self, x):
        tokens = x.view(-1, 1, 4, 5)
        return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).flatten(1)


class OwnKernel(nn.Module):
    """Its backward pass has no derivative."""

    def forward(self, x):
        return x + torch.ops.aten.hardsigmoid(x)


def game_with(layer, linear):
    model = nn.Sequential(nn.LayerNorm(20), layer, linear.model)
    return model, {"test": (linear.x[:32], linear.y[:32]), "bounds": None, "eps": 0.1}


@pytest.mark.parametrize("layer", [Gate(), Attention()])
def test_fused_layers_are_differentiated_twice(layer, linear):
    (model, game), defense = game_with(layer, linear), Tent(lr=0.1, predict="after")

    def check(view):
        unrolled, direction = view.defense.unrolled(view.x), torch.randn_like(view.x)

        def loss(x):
            return unrolled([x], 1)[0][:, 0].sum()

        x = view.x.clone().requires_grad_()
        slope = (torch.autograd.grad(loss(x), x)[0] * direction).sum()
        difference = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
        assert slope.item() == pytest.approx(difference.item(), rel=1e-4)
        torch.testing.assert_close(unrolled([x], 1)[0], view.rehearse(view.x).logits)
        assert misleading_gradient(view, steps=2) is not None
        return view.x

    cm.attack(model.double(), defense, **game, method=check)


def test_the_default_attack_goes_on_without_a_second_derivative_and_says_so(linear):
    model, game = game_with(OwnKernel(), linear)
    defense = EATA(lr=10, margin=2, predict="after")
    result = cm.evaluate(model, defense, **game, controlled=0.5, attacks="quick", trials=1)
    assert "no-second-derivative" in codes(result)


def test_running_out_of_memory_is_not_taken_for_a_missing_derivative(linear, monkeypatch):
    model, game = game_with(Gate(), linear)
    monkeypatch.setattr(drift, "_against", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(torch.OutOfMemoryError):
        cm.attack(model, Tent(), **game, method=lambda view: misleading_gradient(view, steps=2))


def test_a_defense_that_hides_its_updates_is_refused(net, test):
    with pytest.raises(cm.InputError, match="unrolled"):
        cm.attack(net, cm.defenses.BatchNorm(), test=test, eps=0.1, method="bilevel")
