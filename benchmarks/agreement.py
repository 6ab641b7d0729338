"""Our Tent, EATA, MEMO and AdaMod beside installable implementations, in float64.

It needs `pip install torch-ttt adamod`, best in an environment of its own: they bring torchvision.
"""

import copy
import math
from unittest import mock

import torch
from adamod import AdaMod
from torch import nn
from torch_ttt.engine.eata_engine import EataEngine
from torch_ttt.engine.memo_engine import MemoEngine
from torch_ttt.engine.tent_engine import TentEngine

import countermove as cm
from countermove.defenses.optimisers import Descent


def report(name, ours, theirs, start):
    """How far the two end apart, beside how far they have moved."""
    apart, moved = ((theirs - other).abs().max().item() for other in (ours, start))
    print(f"| {name} | {moved:.1e} | {apart:.1e} |")


def follow(name, defense, engine, optimizer, batches):
    """The engine gives the loss, and the optimiser is the one that the method's paper uses."""
    state = None
    for batch in batches:
        adapted, state = defense(copy.deepcopy(model), batch, None, state=state)
        logits, loss = engine.ttt_forward(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    report(name, adapted(batch), logits, copy.deepcopy(model).train()(batch))


def trainable(engine):
    return [weight for weight in engine.model.parameters() if weight.requires_grad]


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = cm.data.digits()
    model = cm.defenses.Retrain(steps=200)(cm.models.small_digit_net(), x, (x, y)).double()
    batches = (0.5 * x[:640].double() + 0.5 * torch.rand(640, 1, 28, 28)).split(64)
    print("| Method | Largest change by adapting | Largest difference |\n|---|---|---|")

    engine = TentEngine(copy.deepcopy(model))
    follow("Tent", cm.defenses.Tent(), engine, torch.optim.Adam(trainable(engine)), batches)

    engine = EataEngine(copy.deepcopy(model), e_margin=0.4 * math.log(10), d_margin=0.4)
    sgd = torch.optim.SGD(trainable(engine), 0.01, 0.9)
    follow("EATA", cm.defenses.EATA(lr=0.01), engine, sgd, batches)

    # The peer's MEMO has views of its own, and fails on BatchNorm. Both get the same of each.
    plain = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).double()
    image = batches[0][:1]
    views = cm.defenses.augmentations.augmix(image.expand(32, -1, -1, -1), flip=False)
    each = iter(views.split(1))
    engine = MemoEngine(copy.deepcopy(plain), {}, lambda _: next(each), n_augmentations=32)
    with mock.patch("builtins.print"), mock.patch("countermove.defenses.memo.augmix") as augmix:
        augmix.return_value = views
        engine.ttt_forward(image)[1].backward()
        ours = cm.defenses.MEMO()(copy.deepcopy(plain), image)(image)
    torch.optim.SGD(trainable(engine), 5e-3).step()
    report("MEMO", ours, engine.model(image), plain(image))

    weights = nn.Parameter(torch.zeros(100).double())
    state, peer = Descent(weights.detach().clone()), AdaMod([weights], 6e-3, (0.99, 0.999), 0.6)
    for weights.grad in torch.randn(6, 100).double():
        state = state.adamod(weights.grad, 6e-3, 0.99, 0.6)
        peer.step()
    report("DENT's AdaMod", state.weights, weights, 0)
