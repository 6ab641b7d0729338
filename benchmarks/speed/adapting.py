"""Defenses through `predict`, beside plain loops that use the same augmentations."""

import copy
from functools import partial

import torch
import torch.nn.functional as F

import countermove as cm
from countermove.defenses.augmentations import augmix
from countermove.defenses.parts import batch_norms, entropy, marginal_entropy
from countermove.training.augment import crop_and_flip
from countermove.training.rotation import rotated
from speed.bench import header, percents, ratios, row


@torch.no_grad()
def batch_norm(model, x):
    return torch.cat([model.train()(batch).argmax(1) for batch in x.split(200)])


def tent(model, x):
    weights = [w.requires_grad_() for layer in batch_norms(model) for w in layer.parameters()]
    optimizer, found = torch.optim.Adam(weights), []
    for batch in x.split(200):
        logits = model.train()(batch)
        entropy(logits).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(logits.argmax(1))
    return torch.cat(found)


def each_image(loss, steps, lr, model, x):
    trained, found = copy.deepcopy(model.state_dict()), []
    optimizer = torch.optim.SGD(model.requires_grad_().parameters(), lr)
    for image in x.split(1):
        model.load_state_dict(trained)
        for _ in range(steps):
            optimizer.zero_grad()
            loss(model, image.repeat(32, 1, 1, 1)).backward()
            optimizer.step()
        with torch.no_grad():
            found.append(model(image).argmax(1))
    return torch.cat(found)


def memo_loss(model, copies):
    return marginal_entropy(model(augmix(copies, flip=True)))


def ttt_loss(model, copies):
    views, turns = rotated(crop_and_flip(copies))
    return F.cross_entropy(model.rotation_logits(views), turns)


# The model, the number of images, and the plain loop
CASES = {
    "BatchNorm": ("ResNet-20", 4000, batch_norm),
    "Tent": ("ResNet-20", 2000, tent),
    "MEMO": ("ResNet-20", 50, partial(each_image, memo_loss, 1, 5e-3)),
    "TTT": ("two-headed ResNet-26", 8, partial(each_image, ttt_loss, 10, 1e-3)),
}


def measure(bench):
    header("Defense, images", "Plain, s", *bench.by_precision("s"), "Ratios", "Accuracy, %")
    for name in filter(bench.wants, CASES):
        compare(bench, name, *CASES[name])


def compare(bench, name, network, count, loop):
    model, data = bench.model(network)
    x, y = bench.data(data, "test", bench.scaled(count))

    def ours(bf16, seed):
        defense = getattr(cm.defenses, name)(bf16=bf16)
        return cm.predict(model, defense, x, order="given", seed=seed, **bench.quietly)

    runners = [lambda _: loop(copy.deepcopy(model), x)]
    runners += [partial(ours, bf16) for bf16 in bench.precisions]
    timings = bench.race(runners, lambda found: float((found == y).float().mean()))
    row(f"{name}, {len(x)}", *timings, ratios(timings), percents(*timings))
