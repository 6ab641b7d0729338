"""The games: batches, state, poisoning and minimax."""

import copy

import numpy as np
import pytest
import torch
from conftest import accuracy, codes, identity, unchanged

import countermove as cm
from countermove.defenses import BatchNorm, Tent


def test_defaults_come_from_the_defense_and_stand_in_the_verdict(net):
    test = [values[:201] for values in cm.data.digits()]
    for defense, game, size in (Tent(), "online", 200), (identity, "maximin", 201):
        result = cm.evaluate(net, defense, test=test, eps=0.4, attacks=[unchanged], trials=1)
        assert f"{game} game with batches of {size}" in result.verdict
        assert sorted(row for batch in result.batches for row in batch) == list(range(201))


def test_the_online_attacker_rehearses_from_the_state_its_batches_left(linear):
    """The defense mirrors its inputs' features every other batch, so a stale state misleads."""
    flip = torch.arange(20).flip(0)
    mirrored = copy.deepcopy(linear.model)
    mirrored.weight.data = mirrored.weight.data[:, flip]
    x = torch.cat([linear.x[:100], linear.x[100:, flip]])

    def alternating(model, x, source, state):
        return (mirrored if state else model), not state

    result = cm.evaluate(
        linear.model,
        alternating,
        test=(x, linear.y),
        bounds=None,
        eps=0.6,
        batch_size=100,
        order="given",
    )
    assert result.robust_accuracy == linear.robust_accuracy(0.6)


def test_a_state_drawn_in_secret_hides_nothing_from_the_default_attack(linear):
    """The defense picks one of two models for good. They read other features, so both can fall."""
    halves = [copy.deepcopy(linear.model) for _ in range(2)]
    for start, half in enumerate(halves):
        half.weight.data[:, start::2] = 0
        half.bias.data = -half.weight.data.square().sum(1) / 2

    def secretive(model, x, source, state):
        state = state or {"pick": int(torch.randint(2, ()))}
        return halves[state["pick"]], state

    game = linear.game | {"eps": 0.6, "batch_size": 50}
    found = cm.attack(halves[0], secretive, **game, steps=30, rounds=5, targets=4)
    for half in halves:
        least = linear.robust_accuracy(0.6, model=half)
        assert accuracy(half, found, linear.y) <= least + 0.01


def test_the_attacker_keeps_one_state_unless_luck_moves_it(net, test):
    def histories(defense):
        seen = []

        class Counting(cm.attacks.Auto):
            def __call__(self, view):
                seen.append(view.defense.histories)
                return view.x

        cm.attack(net, defense, test=test, eps=0.1, batch_size=32, method=Counting())
        return seen

    def drifting(model, x, source, state):
        return model, {"level": np.random.rand(3), "batches": 1 + (state or {}).get("batches", 0)}

    assert histories(Tent()) == [1, 1, 1]
    assert histories(drifting) == [1, 4, 4]


def test_the_singleton_game(linear):
    test = linear.x[:6], linear.y[:6]
    result = cm.evaluate(
        linear.model, identity, test=test, bounds=None, eps=0.6, batch_size=1, attacks="quick"
    )
    assert result.robust_accuracy == float((linear.worst_margin(0.6)[:6] < 0).double().mean())


def stored_statistics(model, x, source):
    """Test-batch BatchNorm as users often write it, with no gradient from batch to statistics."""
    for layer in model[1], model[4]:
        layer.momentum = 1.0
    model.train()(x)
    return model.eval()


@pytest.mark.parametrize("defense", [BatchNorm(), stored_statistics])
def test_poison_harms_the_rows_it_does_not_own(net, test, defense):
    x, y = test
    owned = torch.arange(96) < 48
    result = cm.evaluate(net, defense, test=test, eps=1.0, controlled=owned, attacks="quick")
    assert "masked-gradients" not in codes(result)
    assert result.adversarial[~owned].equal(x[~owned])
    labels = cm.predict(net, defense, result.adversarial)
    assert result.robust_accuracy == float((labels == y)[~owned].double().mean())
    assert result.robust_accuracy < result.clean_accuracy - 0.3
    assert result.controls["static"].accuracy == accuracy(net, x[~owned], y[~owned])


def test_a_share_is_owned_in_each_batch(net, test):
    result = cm.evaluate(
        net, identity, test=test, eps=1.0, controlled=0.25, batch_size=32, attacks=[unchanged]
    )
    assert [len(set(batch) & set(result.settings.owned)) for batch in result.batches] == [8, 8, 8]
    assert result.settings.inputs == 72


def test_targeted_poison(net, test):
    target = torch.full((96,), -1)
    target[-1] = net(test[0][-1:]).topk(2).indices[0, 1]
    owned = torch.arange(96) < 48
    result = cm.evaluate(
        net, BatchNorm(), test=test, eps=1.0, controlled=owned, target=target, attacks="quick"
    )
    assert result.attacks["auto"].target_success == 1
    assert "targeted" in codes(result)


def test_poison_with_no_path_is_flagged(linear):
    result = cm.evaluate(
        linear.model, identity, **linear.game, eps=1, controlled=0.2, attacks="quick"
    )
    assert codes(result) == ["no-poison-path"]


def test_minimax_gives_the_second_attacker_the_secret_model(linear):
    def secret(model, x, source):
        model.weight.data += 0.6 * torch.randn_like(model.weight)
        return model

    keywords = {**linear.game, "eps": 0.6, "attacks": "quick"}
    maximin = cm.evaluate(linear.model, secret, **keywords)
    minimax = cm.evaluate(
        linear.model, secret, game="minimax", fresh=(linear.x, linear.y), **keywords
    )
    assert minimax.robust_accuracy < maximin.robust_accuracy - 0.05


def test_minimax_sets_half_aside_and_never_shows_it_to_the_defense(linear):
    shown = set()

    def spy(model, x, source):
        shown.update(torch.cdist(x, linear.x).argmin(1).tolist())
        return model

    keywords = {**linear.game, "eps": 0.01, "game": "minimax"}
    for x in (
        cm.evaluate(linear.model, spy, attacks="quick", **keywords).adversarial,
        cm.attack(linear.model, spy, method="pgd", **keywords),
    ):
        fresh = torch.cdist(x, linear.x).argmin(1).tolist()
        assert fresh == sorted(set(range(200)) - shown)
        assert len(fresh) == 100


@pytest.mark.parametrize("defense", [BatchNorm(), Tent(), lambda model, x, source: model.train()])
def test_minimax_freezes_the_statistics_of_u(net, test, defense):
    x, y = test
    u = 0.1 * x + 0.8
    result = cm.evaluate(net, defense, test=(u, y), fresh=test, game="minimax", eps=0, trials=1)
    peer = stored_statistics(copy.deepcopy(net), u, None)
    assert result.clean_accuracy == pytest.approx(accuracy(peer, x, y), abs=0.011)
    assert result.clean_accuracy < accuracy(net, x, y) - 0.1


def test_the_data_oblivious_game_gives_neither_side_a_source(linear):
    def defense(model, x, source):
        assert source is None
        return model

    def attack(view):
        assert view.source is None
        return cm.attacks.APGD()(view)

    result = cm.evaluate(linear.model, defense, **linear.game, eps=0.6, attacks=[attack], trials=1)
    assert result.robust_accuracy == linear.robust_accuracy(0.6)
    assert result.settings.source_inputs is None
    assert "blind" not in result.controls


def test_a_target_that_differs_from_the_source(linear):
    """The target is the source shifted, and the defense moves its mean back."""
    shift = 2 * linear.model.weight[0].detach()

    def recentre(model, x, source):
        offset = x.mean(0) - source[0].mean(0)
        return lambda batch: model(batch - offset)

    keywords = {"source": (linear.x, linear.y), "bounds": None, "attacks": "quick", "trials": 1}
    result = cm.evaluate(
        linear.model, recentre, test=(linear.x + shift, linear.y), eps=0.3, **keywords
    )
    assert result.clean_accuracy == accuracy(linear.model, linear.x, linear.y)
    assert (result.adversarial - shift - linear.x).abs().max() <= 0.3 + 1e-5
    # The attacker moves each input, and with them the mean.
    assert linear.robust_accuracy(0.6) <= result.robust_accuracy < result.clean_accuracy
    assert max(control.accuracy for control in result.controls.values()) < 0.4


def test_minimax_has_two_attackers(linear):
    """The first shifts U, which this defense takes for the truth. The second gets the result."""
    centre = linear.x.mean(0)

    def recentre(model, x, source):
        model.bias.data -= model.weight.data @ (x.mean(0) - centre)
        return model

    def shifted(view):
        return view.x + 0.6 * linear.model.weight[0].detach().sign()

    keywords = {"game": "minimax", "fresh": (linear.x, linear.y), "trials": 1}
    result = cm.evaluate(
        linear.model, recentre, **linear.game, eps=0.6, attacks=[shifted], **keywords
    )
    misled = recentre(copy.deepcopy(linear.model), shifted(linear), None)
    assert result.attacks["clean-u"].accuracy == linear.robust_accuracy(0.6)
    assert result.attacks["shifted"].accuracy == linear.robust_accuracy(0.6, model=misled)
    assert result.robust_accuracy < linear.robust_accuracy(0.6) - 0.02
