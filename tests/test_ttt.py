"""TTT against a plain loop on torch's optimiser."""

from copy import deepcopy

import pytest
import torch

import countermove as cm
from countermove.defenses import TTT, OnlineTTT
from countermove.training.augment import crop_and_flip
from countermove.training.rotation import rotation_loss


@pytest.fixture
def model():
    return cm.models.TwoHeadedResNet(8, groups=4).double().eval()


@pytest.fixture
def x():
    return torch.rand(2, 3, 8, 8, dtype=torch.float64)


def trained_on(peer, image, steps):
    optimizer = torch.optim.SGD([*peer.encoder.parameters(), *peer.rotation_head.parameters()], 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        rotation_loss(peer.rotation_logits, crop_and_flip(image.expand(6, -1, -1, -1))).backward()
        optimizer.step()
    return peer(image)


def test_standard_starts_afresh_for_each_image(model, x):
    torch.manual_seed(1)
    expected = torch.cat([trained_on(deepcopy(model), image, 2) for image in x.split(1)])
    torch.manual_seed(1)
    found = TTT(steps=2, lr=0.1, views=6)(deepcopy(model), x, None)(x)
    assert torch.allclose(found, expected)
    assert not torch.allclose(found, model(x), atol=1e-3)


def test_online_keeps_its_weights(model, x):
    peer, state = deepcopy(model), None
    for seed, image in enumerate(x.split(1)):
        torch.manual_seed(seed)
        expected = trained_on(peer, image, 1)
        torch.manual_seed(seed)
        predictor, state = OnlineTTT(lr=0.1, views=6)(deepcopy(model), image, None, state)
        assert torch.allclose(predictor(image), expected)


@pytest.mark.parametrize("kind", [TTT, OnlineTTT])
def test_the_attacker_gets_the_true_gradient_through_the_update(model, x, kind):
    play = kind(steps=2, lr=0.1, views=4).unrolled(model, x[:1], None)

    def logit(image, depth=2):
        torch.manual_seed(1)
        return play([image], depth)[0][0, 0]

    image, along = x[:1].requires_grad_(), torch.randn_like(x[:1])
    slope = (logit(image + 1e-7 * along) - logit(image - 1e-7 * along)).item() / 2e-7
    through, past = (torch.autograd.grad(logit(image, depth), image)[0] for depth in (2, 0))
    assert float((through * along).sum()) == pytest.approx(slope, rel=1e-4)
    assert float((past * along).sum()) != pytest.approx(slope, rel=1e-2)


def test_what_cannot_be_rotated_is_refused(model, x, net, test):
    with pytest.raises(cm.InputError, match="rotation_logits"):
        cm.predict(net, TTT(), test[0][:2])
    with pytest.raises(cm.InputError, match="square"):
        cm.predict(model, OnlineTTT(), x[:, :, :6])
