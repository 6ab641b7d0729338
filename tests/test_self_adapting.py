"""Methods that adapt inside `forward`, against the built-in ones that do the same."""

import copy

import pytest
import torch
from conftest import accuracy, codes
from torch import nn

import countermove as cm
from countermove.defenses import SelfAdapting, Tent


def tune(model, optimizer, x):
    logits = model(x)
    optimizer.zero_grad()
    torch.distributions.Categorical(logits=logits).entropy().mean().backward()
    optimizer.step()
    return logits


def adam_on_norms(model):
    norms = [layer for layer in model.train().modules() if isinstance(layer, nn.BatchNorm2d)]
    return torch.optim.Adam([w.requires_grad_() for norm in norms for w in norm.parameters()], 0.01)


class Online(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.optimizer = model, adam_on_norms(model)

    def forward(self, x):
        return tune(self.model, self.optimizer, x)


def online_closure(model):
    optimizer = adam_on_norms(model)
    return lambda x: tune(model, optimizer, x)


def hidden(model):
    def forward(x):
        secret = copy.deepcopy(model)
        tune(secret, adam_on_norms(secret), x)
        with torch.no_grad():
            return secret(x), torch.zeros(())

    return forward


@pytest.mark.parametrize(
    ("make", "peer", "game"),
    [
        (Online, Tent(lr=0.01), "online"),
        (online_closure, Tent(lr=0.01), "online"),
        (hidden, Tent(lr=0.01, predict="after"), "maximin"),
    ],
)
def test_a_wrapper_is_judged_like_the_built_in_method(net, test, make, peer, game):
    keywords = {"test": test, "eps": 0.08, "attacks": "quick", "batch_size": 48, "trials": 1}
    ours = cm.evaluate(net, SelfAdapting(make), **keywords)
    theirs = cm.evaluate(net, peer.__call__, game=game, **keywords)  # It too hides its updates
    assert ours.predictions[0].equal(
        cm.predict(net, peer, ours.adversarial, batch_size=48, game=game)
    )
    assert ours.robust_accuracy <= theirs.robust_accuracy + 0.021 < ours.clean_accuracy - 0.2
    assert "masked-gradients" not in codes(ours)


def test_the_attacker_gets_the_hidden_network(linear):
    def swapping(model):
        def forward(x):
            secret = copy.deepcopy(model)
            secret.load_state_dict(linear.model.state_dict())
            return secret(x).detach()

        return forward

    result = cm.evaluate(nn.Linear(20, 5), SelfAdapting(swapping), **linear.game, eps=0.6)
    assert (result.robust_accuracy, codes(result)) == (linear.robust_accuracy(0.6), [])


def test_a_wrapper_that_overrules_its_network_is_attacked_whole(linear):
    def overruling(model):
        return lambda x: 0 * model(x) + x @ linear.model.weight.T + linear.model.bias

    result = cm.evaluate(nn.Linear(20, 5), SelfAdapting(overruling), **linear.game, eps=0.6)
    assert result.robust_accuracy == linear.robust_accuracy(0.6)


def test_a_wrapped_model_is_refused_in_either_place(net, test):
    with pytest.raises(cm.InputError, match="SelfAdapting"):
        cm.evaluate(Online(copy.deepcopy(net)), test=test, eps=0.1)
    with pytest.raises(cm.InputError, match="already wrapped"):
        SelfAdapting(Online(copy.deepcopy(net)))


class Restless(nn.Module):
    """Its steps are too large for the network that is left to explain its answers."""

    def __init__(self, model):
        super().__init__()
        self.model = model.train().requires_grad_()
        self.optimizer = torch.optim.SGD(model.parameters(), 0.3)

    def forward(self, x):
        self.optimizer.zero_grad()
        (logits := self.model(x)).logsumexp(1).mean().backward()
        self.optimizer.step()
        return logits


@pytest.mark.parametrize("game", ["maximin", "minimax"])
def test_a_wrapper_that_uses_up_its_own_graph_still_gives_gradients(net, test, game):
    attack = cm.attacks.Auto(steps=8, rounds=2, targets=1, queries=0)
    x = cm.attack(
        net,
        SelfAdapting(Restless),
        test=test,
        fresh=test if game == "minimax" else None,
        game=game,
        eps=0.3,
        method=attack if game == "maximin" else "pgd",
    )
    assert accuracy(copy.deepcopy(net).train(), x, test[1]) < 0.1
