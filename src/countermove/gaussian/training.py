"""Adversarial training of linear classifiers with the exact inner maximum, many side by side.

Every loss here falls as the margin y(θ·x + b) grows, and the worst perturbation takes ε‖θ‖₁ off
the margin. So the inner maximum of the second paper's equation 2 is the loss at that lower margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from countermove.errors import InputError
from countermove.gaussian.linear import Linear, signed, signs
from countermove.progress import track
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed
from countermove.settings import Settings

Loss = Literal["linear", "cross-entropy", "hinge"]


class Objective(Settings):
    """At margin m the loss is −m, log(1 + exp(−m)), or max(0, `margin` − m)."""

    loss: Loss = "linear"
    eps: NonNegativeFloat = 0.0
    intercept: bool = False
    margin: NonNegativeFloat = 1.0  # The hinge's. Appendix C has 0


class Schedule(Settings):
    """Plain SGD, on minibatches that are dealt anew in each epoch."""

    epochs: PositiveInt = 200
    # Not in the paper. With 128, accuracy at d = 100 settles within its ten epochs or so.
    minibatch: PositiveInt = 128
    lr: PositiveFloat = 0.001


@dataclass(frozen=True)
class History:
    theta: Tensor  # A row for the start, then one after each epoch
    bias: Tensor
    positive_share: float  # Of all steps and weights, those that ended above 0

    def classifier(self, epoch: int = -1) -> Linear:
        return Linear(self.theta[epoch], self.bias[epoch])

    def accuracy(self, test: Labelled) -> Tensor:
        """On clean points, at the start and after each epoch."""
        x, y = test
        margins = signed(x, y).float() @ self.theta.T
        return (margins.addr_(signs(y).float(), self.bias) > 0).sum(0).double() / len(x)


def train(
    source: Labelled,
    objectives: Sequence[Objective],
    schedule: Schedule | None = None,
    start: Linear | None = None,
    seed: int = 0,
) -> list[History]:
    """Train a classifier for each objective, all from one start and on the same minibatches.

    The start is by default drawn from N(0, I). Without an intercept, b is 0.
    """
    schedule = schedule or Schedule()
    generator = Seed(seed).child("training").generator()
    # y·x, then y: the intercept is one more weight, on a feature that the attacker can't touch.
    rows = torch.cat([signed(*source), signs(source[1])[:, None]], 1).float()
    if start is None:
        first = torch.randn(rows.shape[1], generator=generator)
    else:
        first = torch.cat([start.theta, start.bias[None]]).detach()
    if not objectives or len(first) != rows.shape[1] or not rows.isfinite().all():
        raise InputError("train needs an objective, finite data, and a start of the data's width.")

    eps = torch.tensor([[one.eps] * (len(first) - 1) + [0.0] for one in objectives])
    free = torch.tensor([[1.0] * (len(first) - 1) + [one.intercept] for one in objectives])
    smooth = torch.tensor([[one.loss == "cross-entropy"] for one in objectives])
    flat_from = torch.tensor([[one.margin if one.loss == "hinge" else inf] for one in objectives])

    weights = first * free
    path, positive, steps = [weights.clone()], torch.zeros_like(weights, dtype=torch.int64), 0
    for _ in track(range(schedule.epochs), "Epochs"):
        for dealt in torch.randperm(len(rows), generator=generator).split(schedule.minibatch):
            batch, attack = rows.index_select(0, dealt), eps * weights.sign()
            margins = weights @ batch.T - (attack * weights).sum(1, keepdim=True)
            # Minus the loss's slope. It is 1 for the linear loss, which makes this equation 9.
            pull = torch.where(smooth, _sigmoid(-margins), margins < flat_from)
            step = pull @ batch - pull.sum(1, keepdim=True) * attack
            weights.addcmul_(step, free, value=schedule.lr / len(batch))
            positive += weights > 0
            steps += 1
        path.append(weights.clone())
    shares = positive[:, :-1].double().mean(1) / steps
    return [
        History(own[:, :-1], own[:, -1], float(share))
        for own, share in zip(torch.stack(path, 1), shares, strict=True)
    ]


def _sigmoid(values: Tensor) -> Tensor:
    # Further down come subnormal numbers, which change nothing and slow the products that follow.
    return values.clamp(min=-60).sigmoid()
