"""The pooled attack on a plain DANN, with enough rounds to match GMSA-MIN's 6 of 40 steps."""

from functools import partial
from statistics import mean

import torch
import torch.nn.functional as F
from subjects import plain_dann

import countermove as cm
from speed.bench import header, percents, row

CASES = {"digit_net": (0.3, 0.01), "cifar_net": (8 / 255, 1 / 255)}  # Budget, GMSA's step size
ROUNDS, STEPS, SCORING_TRIALS = 6, 40, 2


def gmsa_min(model, x, y, source, eps, step_size, seed):
    """Chen et al. (2022), Algorithm 1, with the steps times the number of models."""
    models, rounds, size = [model], [], len(x) if x.is_cuda else 128
    for _ in range(ROUNDS):
        parts = zip(x.split(size), y.split(size), strict=True)
        batch = torch.cat([against_all(models, *part, eps, step_size) for part in parts])
        models.append(plain_dann(model, batch, source).requires_grad_(False))
        rounds.append((float(F.cross_entropy(models[-1](batch), y)), batch))
    return max(rounds, key=lambda done: done[0])[1]


def against_all(models, x, y, eps, step_size):
    low, high = (x - eps).clamp(min=0), (x + eps).clamp(max=1)
    point = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(low, high)
    best, best_loss = point, x.new_full((len(x),), -torch.inf)
    for _ in range(STEPS * len(models)):
        point.requires_grad_()
        losses = [F.cross_entropy(model(point), y, reduction="none") for model in models]
        loss = torch.stack(losses).min(0).values
        (gradient,) = torch.autograd.grad(loss.sum(), point)
        point, loss = point.detach(), loss.detach()
        best = torch.where((loss > best_loss).view(-1, 1, 1, 1), point, best).detach()
        best_loss, point = best_loss.maximum(loss), point + step_size * gradient.sign()
        point = point.clamp(low, high)
    return best


def measure(bench):
    header("Model, inputs", "GMSA-MIN, s", "Rounds", "Pooled, s", "Ratio", "Accuracy left, %")
    for name in filter(bench.wants, CASES):
        compare(bench, name, *CASES[name])


def compare(bench, name, eps, step_size):
    model, data = bench.model(name)
    (x, y), source = bench.data(data, "test", bench.scaled(1000)), bench.data(data, "train")

    def score(found):
        seeds = range(SCORING_TRIALS)
        return mean(
            bench.accuracy(model, found, y, plain_dann, source=source, seed=s) for s in seeds
        )

    def pooled(rounds, seed):
        return cm.attack(
            model, plain_dann, test=(x, y), source=source, eps=eps, method="pooled", rounds=rounds,
            seed=seed, **bench.quietly,
        )  # fmt: skip

    (theirs,) = bench.race([partial(gmsa_min, model, x, y, source, eps, step_size)], score)
    for rounds in 2, 3, 4, 6, 9:
        (ours,) = bench.race([partial(pooled, rounds)], score)
        ratio = ours.against(theirs) if ours.score <= theirs.score else "weaker"
        row(f"{name}, {len(x)}", theirs, rounds, ours, ratio, percents(theirs, ours))
        if ours.score <= theirs.score:
            return
