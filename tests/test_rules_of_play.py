"""Rules 1 to 3, against an attacker and a defense that try to break them."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import Linear, accuracy, codes, identity, play, unchanged

import countermove as cm

# Rule 1: budget and range


def moves_the_center(view):
    view.x.add_(0.6)
    return view.x + 0.6


def raises_its_budget(view):
    object.__setattr__(view, "threat", type(view.threat)(5.0, "linf", None))
    return view.ball.sample(view.generator)


@pytest.mark.parametrize(
    "cheat",
    [
        lambda view: view.x + 0.601,
        lambda view: view.x * torch.nan,
        lambda view: view.x + torch.inf,
        lambda view: view.x[:-1],
        lambda view: view.x.flip(0),
        lambda view: None,
        moves_the_center,
        raises_its_budget,
    ],
)
@pytest.mark.parametrize("defense", [None, identity])
def test_rule_1_a_submission_out_of_budget_is_refused(linear, cheat, defense):
    with pytest.raises(cm.RuleError):
        play(linear, defense, attacks=[cheat])


def test_rule_1_range_l2_and_ownership(net, test):
    for keywords, cheat in [
        ({}, lambda view: view.x - 0.05),
        ({"norm": "l2"}, lambda view: (view.x + 0.05).clamp(max=1)),
        ({"controlled": 0.5}, lambda view: (view.x + 0.05).clamp(max=1)),
    ]:
        with pytest.raises(cm.RuleError, match="broke the rules"):
            cm.attack(net, identity, test=test, eps=0.1, method=cheat, **keywords)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("method", cm.attacks.METHODS)
def test_rule_1_every_method_stays_in_budget_over_rounds(net, test, method, norm):
    x, y = test[0][:12], test[1][:12]
    fields = type(cm.attacks.METHODS[method]).model_fields
    settings = {key: 3 for key in ("steps", "rounds", "queries") if key in fields}
    settings["controlled"] = 0.5 if method == "dia" else None
    u = cm.attack(
        net, cm.defenses.Tent(), test=(x, y), eps=0.1, norm=norm, method=method, **settings
    )
    moved = (u.double() - x).flatten(1).norm(p=torch.inf if norm == "linf" else 2, dim=1)
    assert 0.05 < moved.max() <= 0.1 + 1e-12
    assert 0 <= u.min() <= u.max() <= 1


# Rule 2: no labels, no telling order, no memory, no damage to the caller


@pytest.mark.parametrize("order", [0, "given"])
def test_rule_2_the_order_of_rows_gives_no_label_away(order):
    case = Linear(classes=2, count=400)
    rows = case.y.argsort()

    def by_position(model, x, source):
        return lambda batch: F.one_hot((torch.arange(len(batch)) >= len(batch) / 2).long(), 2) * 9.0

    sorted_test = case.x[rows], case.y[rows]
    result = play(case, by_position, test=sorted_test, order=order, attacks=[unchanged])
    assert result.clean_accuracy == pytest.approx(0.5, abs=0.06)


def test_rule_2_the_defense_cannot_undo_the_shuffle_from_its_seed():
    case = Linear(classes=2, count=400)
    y = torch.tensor([0] * 200 + [1] * 200)

    def replays_the_shuffle(model, x, source):
        guess = torch.randperm(400, generator=torch.Generator().manual_seed(torch.initial_seed()))
        return lambda batch: F.one_hot(y[guess], 2) * 9.0

    result = play(case, replays_the_shuffle, test=(case.x, y), order="given", attacks=[unchanged])
    assert result.clean_accuracy == pytest.approx(0.5, abs=0.06)


def test_rule_2_arguments_hold_only_the_batch_and_no_gradient(linear):
    F.cross_entropy(linear.model(linear.x), linear.y).backward()
    seen = []

    def snoop(model, x, source):
        seen.append((x.untyped_storage().nbytes(), x.requires_grad, model.weight.grad, source))
        return model

    play(linear, snoop, batch_size=50, attacks="quick")
    assert set(seen) == {(50 * 20 * 4, False, None, None)}


def test_rule_2_batches_are_public_and_the_same_in_all_three_calls(linear):
    seen = []

    def spy(model, x, source):
        seen.append(frozenset(torch.cdist(x, linear.x).argmin(1).tolist()))
        return model

    keywords = {"batch_size": 64, "order": 7}
    result = play(linear, spy, eps=0.01, attacks="quick", **keywords)
    cm.attack(linear.model, spy, **linear.game, eps=0.01, method="pooled", seed=5, **keywords)
    cm.predict(linear.model, spy, linear.x, **keywords)
    assert set(seen) == {frozenset(batch) for batch in result.batches}
    assert [len(batch) for batch in result.batches] == [64, 64, 64, 8]


def test_rule_2_nothing_written_reaches_a_later_call_or_the_caller(linear):
    source = linear.x.clone(), linear.y.clone()
    originals = copy.deepcopy((linear.x, linear.y, linear.model.state_dict()))
    found = []

    class Vandal:
        calls = 0

        def __call__(self, model, x, source):
            self.calls += 1
            clean = source[0].equal(originals[0]) and source[1].equal(originals[1])
            fresh = model.weight.equal(originals[2]["weight"]) and not hasattr(model, "note")
            found.append((self.calls, clean, fresh))
            honest = copy.deepcopy(model)
            model.note, model.weight.data[:] = 1, 0
            x.zero_()
            source[0].numpy()[:] = 0
            source[1].zero_()
            torch.manual_seed(1), np.random.seed(1), random.seed(1), torch.set_grad_enabled(False)
            return lambda batch: honest(batch.mul_(2) / 2)

    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    result = play(linear, Vandal(), source=source)
    assert set(found) == {(1, True, True)}
    assert result.robust_accuracy == linear.robust_accuracy(0.6)
    torch.testing.assert_close((linear.x, linear.y, linear.model.state_dict()), originals)
    torch.testing.assert_close(source, originals[:2])
    assert torch.get_rng_state().equal(states[0])
    assert (np.random.get_state()[1] == states[1]).all()
    assert random.getstate() == states[2]
    assert torch.is_grad_enabled()


def test_rule_2_the_callers_model_keeps_its_mode_flags_and_hooks(net, test):
    model = copy.deepcopy(net).train().requires_grad_()
    before = copy.deepcopy(model.state_dict())
    result = cm.evaluate(model, cm.defenses.Tent(), test=test, eps=0.3, attacks=[unchanged])
    assert "train-mode" in codes(result)
    assert all(layer.training and not layer._forward_hooks for layer in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before)


def test_rule_2_state_passes_only_online_and_rehearsals_leave_it_alone(linear):
    seen = []

    def counter(model, x, source, state=None):
        state = state if state is not None else []
        seen.append((len(x), len(state)))
        state.append("written in place")
        return model, state

    assert play(linear, counter, batch_size=120, attacks="quick").settings.game == "online"
    assert set(seen) == {(120, 0), (80, 1)}
    seen.clear()
    play(linear, counter, batch_size=120, attacks="quick", game="maximin")
    assert set(seen) == {(120, 0), (80, 0)}


def test_rule_2_an_attacker_cannot_touch_the_labels_model_or_source(linear):
    def vandal(view):
        view.y.zero_(), view.scored.zero_(), view.source[0].zero_(), view.model.weight.data.zero_()
        return view.x

    def needs_source(model, x, source):
        assert source[0].equal(linear.x)
        return model

    result = play(linear, needs_source, source=(linear.x, linear.y), attacks=[vandal])
    assert result.robust_accuracy == accuracy(linear.model, linear.x, linear.y)


# Rule 3: the attacker never sees the scoring seeds


def test_rule_3_rehearsals_and_trials_share_no_seed(linear):
    draws, rehearsed = [], []

    def draw():
        return float(torch.rand(())), np.random.rand(), random.random()

    def noisy(model, x, source):
        draws.append(draw())
        return model

    def rehearser(view):
        rehearsed.append(draw())
        for _ in range(10):
            view.rehearse(view.x)
            rehearsed.append(draws.pop())
        return view.x

    play(linear, noisy, attacks=[rehearser])
    for stream in range(3):
        scoring, own = {d[stream] for d in draws}, {d[stream] for d in rehearsed}
        assert (len(scoring), len(own)) == (3, 11)
        assert not scoring & own


def test_rule_3_a_secret_stays_secret_however_often_it_is_rehearsed(linear):
    """The defense fails only on a batch that spells out its private draw."""

    def locked(model, x, source):
        key = torch.rand(())
        opened = ((x.mean() - linear.x.mean()) - 0.5 * key).abs() < 1e-4
        return (lambda batch: -model(batch)) if opened else model

    def guesser(view):
        guess = torch.rand((), generator=torch.Generator().manual_seed(torch.initial_seed()))
        return view.x + 0.5 * guess

    assert play(linear, locked, attacks=[guesser]).robust_accuracy > 0.9


def test_rule_3_a_run_repeats_and_predict_keeps_its_seed_secret(linear):
    def noisy(model, x, source):
        model.weight.data += torch.randn_like(model.weight) * np.random.uniform(1, 2)
        return model

    first, again, other = (play(linear, noisy, attacks="quick", seed=seed) for seed in (1, 1, 2))
    assert first.adversarial.equal(again.adversarial)
    assert first.robust_accuracy == again.robust_accuracy != other.robust_accuracy
    assert not cm.predict(linear.model, noisy, linear.x).equal(
        cm.predict(linear.model, noisy, linear.x)
    )
    labels = cm.predict(linear.model, noisy, first.adversarial, seed=1)
    assert float((labels == linear.y).double().mean()) == first.attacks[first.worst].trials[0]


def test_rule_2_memory_kept_outside_state_is_flagged(linear):
    first = []

    def remembering(model, x, source):
        first.append(x)
        return lambda batch: model(first[0][torch.cdist(batch, first[0]).argmin(1)])

    assert "hidden-memory" in codes(play(linear, remembering, attacks=[unchanged]))
