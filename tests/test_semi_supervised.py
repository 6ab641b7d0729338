"""VAT and UAT against closed forms, and DANN with a network's own critic."""

import copy

import pytest
import torch
import torch.nn.functional as F
from conftest import Linear, accuracy
from torch import nn

import countermove as cm
from countermove.defenses import DANN, UAT, VAT
from countermove.threat import Threat

TINY = cm.attacks.Auto(steps=1, rounds=1, targets=1, queries=0)
QUICK = {"steps": 80, "lr": 0.2, "bf16": False, "bounds": None}


def test_vat_finds_a_worst_direction_of_a_linear_classifier():
    """With two classes, the prediction moves only along the difference of their weights."""
    torch.manual_seed(1)
    model, x = nn.Linear(6, 2).double(), torch.randn(1, 6, dtype=torch.float64)
    along = F.normalize(model.weight[1] - model.weight[0], dim=0).detach()
    clean = model(x).detach().softmax(1)
    ends = [F.kl_div(model(x + r).log_softmax(1), clean, reduction="sum") for r in (along, -along)]
    found = VAT().unlabelled_loss(model, x, None, Threat(1.0, "l2", None))
    end = min(ends, key=lambda end: abs(end - found))
    torch.testing.assert_close(found, end, rtol=1e-3, atol=0)
    ours, theirs = (torch.autograd.grad(loss, model.bias)[0] for loss in (found, end))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)  # None passes through p(x)


def test_vat_moves_the_boundary_into_the_gap_between_unlabelled_clusters():
    y = torch.arange(200) % 2
    x = torch.stack([4.0 * y - 2, torch.zeros(200)], 1) + torch.randn(200, 2) * torch.tensor(
        [0.2, 2]
    )
    source = torch.tensor([[-2.0, -2], [2, 2]]), torch.tensor([0, 1])
    plain, smooth = (
        accuracy(VAT(eps=0.5, test_weight=weight, **QUICK)(nn.Linear(2, 2), x, source), x, y)
        for weight in (0, 10)
    )
    assert plain < 0.9 < 0.98 < smooth


@pytest.mark.parametrize("targets", ["online", "fixed"])
def test_uat_gains_robustness_from_unlabelled_inputs(targets):
    case = Linear(classes=2, features=30)
    source = case.x[:4], case.y[:4]

    def robust(weight):
        defense = UAT(eps=0.6, attack_steps=2, targets=targets, test_weight=weight, **QUICK)
        return case.robust_accuracy(0.6, model=defense(copy.deepcopy(case.model), case.x, source))

    assert robust(3) > robust(0) + 0.1


def test_their_game_is_minimax_and_they_need_a_source(linear):
    defense, source = VAT(**QUICK | {"steps": 5}), (linear.x, linear.y)
    keywords = {**linear.game, "eps": 0.1, "attacks": [TINY], "trials": 1}
    with pytest.raises(cm.InputError, match="source="):
        cm.evaluate(linear.model, defense, **keywords)
    result = cm.evaluate(linear.model, defense, source=source, **keywords)
    assert (result.settings.game, result.settings.inputs) == ("minimax", 100)
    assert len(cm.predict(linear.model, defense, linear.x, source=source, bounds=None)) == 200


@pytest.mark.parametrize("features", [None, "net.encoder"])
def test_dann_gives_the_encoders_output_to_the_networks_own_critic(features):
    seen, made = [], []

    class Watched(cm.models.PreActResNet):
        def domain_head(self):
            head = super().domain_head()
            head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
            made.append((head[-1], head[-1].weight.detach().clone()))
            return head

    x, y = torch.rand(4, 3, 8, 8), torch.arange(4)
    model = cm.models.Normalised(Watched(8), [0.5], [0.25])
    DANN(steps=2, minibatch=4, bf16=False, features=features)(model, x, (x, y))
    assert seen == ([] if features else [(8, 32, 4, 4)] * 2)  # Source and test rows together
    assert all(not layer.weight.equal(first) for layer, first in made)
