"""A stranger's inputs among yours: the published attack, a blind one, and poison that lasts."""

import copy

import pytest
import torch
import torch.nn.functional as F
from conftest import NET, figures, unchanged
from torch import nn

import countermove as cm
from countermove.attacks import DIA, Auto
from countermove.defenses import BatchNorm, Tent

BRIEF = Auto(steps=20, rounds=1)


@pytest.mark.parametrize("eps", [1.0, 0.1])
def test_dia_is_sign_steps_from_grey_on_capped_cross_entropy(net, test, eps):
    x, y, owned = test[0].double(), test[1], torch.arange(96) < 16
    peer, poison = copy.deepcopy(net).double().train(), torch.full_like(x[:16], 0.5)
    limits = (x[:16] - eps).clamp(min=0), (x[:16] + eps).clamp(max=1)
    for _ in range(5):
        poison = poison.clamp(*limits).requires_grad_()
        losses = F.cross_entropy(peer(torch.cat([poison, x[16:]]))[16:], y[16:], reduction="none")
        poison = (
            poison.detach() + torch.autograd.grad(losses.clamp(max=5).sum(), poison)[0].sign() / 255
        )
    ours = cm.attack(
        copy.deepcopy(net).double(),
        BatchNorm(),
        test=(x, y),
        eps=eps,
        controlled=owned,
        method="dia",
        steps=5,
    )
    torch.testing.assert_close(ours[:16], poison.clamp(*limits))


def test_the_default_attack_does_more_than_dia_with_the_same_steps(net, test):
    keywords = {"test": test, "eps": 1.0, "controlled": 0.5, "trials": 1}
    keywords["attacks"] = [DIA(steps=20), BRIEF]
    results = [cm.evaluate(net, BatchNorm(), order=order, **keywords) for order in range(3)]
    dia, ours = ([result.attacks[name] for result in results] for name in ("dia", "auto"))
    assert dia[0].cost.gradients == ours[0].cost.gradients
    clean = [result.clean for result in results]
    ours, dia, clean = (sum(score.accuracy for score in each) for each in (ours, dia, clean))
    assert ours < dia < clean


@pytest.mark.parametrize("with_source", [False, True])
def test_a_blind_attackers_poison_does_not_depend_on_the_others(net, test, source, with_source):
    (x, y), owned = test, torch.arange(96) % 2 == 0
    keywords = {"eps": 1.0, "controlled": owned, "sees": "own", "batch_size": 48, "method": BRIEF}
    keywords["source"] = source if with_source else None
    other_x, other_y = x.clone(), y.clone()
    other_x[~owned], other_y[~owned] = 1 - x[~owned], 0
    first = cm.attack(net, Tent(), test=test, **keywords)
    second = cm.attack(net, Tent(), test=(other_x, other_y), **keywords)
    assert first[owned].equal(second[owned])
    assert first[~owned].equal(x[~owned])
    assert (cm.predict(net, Tent(), first, batch_size=48) == y)[~owned].float().mean() < 0.85


def moving_statistics(model, x, source, state=None):
    """It answers with the statistics from before the batch, so poison only ever acts later."""
    answering = model if state is None else state
    following = copy.deepcopy(answering).train()
    following[1].momentum = following[4].momentum = 0.6
    following(x)
    return answering, following.eval()


@pytest.mark.parametrize("whole_batch", [False, True])
def test_damage_is_carried_to_later_batches_and_fades(net, whole_batch):
    x, y = (values[:240] for values in cm.data.digits())
    poison = (
        {"controlled": torch.arange(240) < 40} if whole_batch else {"controlled": 0.5, "until": 1}
    )
    result = cm.evaluate(
        net,
        moving_statistics,
        test=(x, y),
        eps=1.0,
        batch_size=40,
        order="given",
        attacks=[BRIEF],
        trials=1,
        **poison,
    )
    assert max(result.settings.owned) < 40
    assert len(result.aftermath) == 5
    assert result.aftermath[0] > 0.1 > 0.06 > result.aftermath[-1]
    assert "How long the damage lasts" in result.to_html()


def hidden_tent(model, x, source, state=None):
    weights = [
        weight.requires_grad_() for weight in (*model[1].parameters(), *model[4].parameters())
    ]
    model, optimizer = state or (model, torch.optim.Adam(weights, 0.1))
    before = copy.deepcopy(model)
    optimizer.zero_grad()
    torch.distributions.Categorical(logits=model(x)).entropy().mean().backward()
    optimizer.step()
    return before, (model, optimizer)


@pytest.mark.parametrize(("defense", "tactic"), [(Tent(lr=0.1), "bilevel"), (hidden_tent, "drift")])
def test_poison_finds_its_way_through_the_weights(net, source, defense, tactic):
    model = copy.deepcopy(net)
    model[1], model[4] = nn.GroupNorm(2, 8), nn.GroupNorm(2, 16)
    model = cm.defenses.Retrain(steps=150, lr=0.01, bf16=False)(model, source[0], source)
    test = [values[:400] for values in cm.data.digits()]
    result = cm.evaluate(
        model,
        defense,
        test=test,
        eps=1.0,
        controlled=0.25,
        batch_size=40,
        until=7,
        attacks=[BRIEF],
        trials=1,
    )
    assert sum(result.aftermath) / 3 > 0.05
    assert tactic in [stage.name for stage in result.attacks["auto"].plan.stages]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sees": "own"}, "controlled="),
        ({"until": 1}, "controlled="),
        ({"attacks": ["dia"]}, "controlled="),
        ({"controlled": 0.2, "until": 1}, "no batch after"),
        ({"controlled": 0.2, "sees": "all"}, "sees="),
    ],
)
def test_a_poisoning_game_that_makes_no_sense_is_refused(net, test, keywords, message):
    with pytest.raises(cm.InputError, match=message):
        cm.evaluate(net, Tent(), test=test, eps=1.0, **{"attacks": [unchanged]} | keywords)


def test_the_command_passes_the_poisoning_options_on(project):
    words = "--defense tent --test test.npz --eps 1 --batch-size 32 --controlled 0.25 --until 1"
    result = figures(*NET, *words.split(), "--sees", "own", "--time-limit", "2", "--trials", "1")
    assert (len(result["settings"]["owned"]), len(result["aftermath"])) == (8, 2)
    assert (result["settings"]["sees"], result["settings"]["time_limit"]) == ("own", 2)
