"""DANN (Ganin et al., 2016) from a random start: learn features on which a critic can't tell
the source data from the test batch."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.features import Features
from countermove.defenses.parts import batch_norms, needed_source
from countermove.protocols import Diagnosis
from countermove.runtime.predictor import Labelled
from countermove.training.loop import Recipe, Trainer, minibatches, reinitialise

_CRITIC_WON = (
    "DANN's critic tells the clean test inputs from the source without fail, so the features were "
    "not aligned. Raise reversal or steps, or give it a larger batch."
)


class DANN(Recipe):
    steps: PositiveInt = 1500
    lr: PositiveFloat = 6e-3
    features: str | None = None  # The layer whose output is matched. Default: what the head reads
    reversal: NonNegativeFloat = 1.0  # The weight that gradient reversal ramps up to

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None) -> nn.Module:
        learner = self.learner(model, x, source, self.steps)
        batches = minibatches(len(x), self.minibatch, x.device)
        learner.trainer.run(lambda: learner.loss(x[next(batches)]), "DANN")
        _take_statistics(model, x)
        vars(model)["diagnosis"] = learner.diagnosis()
        return model

    def learner(
        self, model: nn.Module, x: Tensor, source: Labelled | None, steps: int
    ) -> "_Learner":
        recipe = self.model_copy(update={"steps": steps})
        return _Learner(recipe, reinitialise(model), needed_source(source, self))


class _Learner:
    def __init__(self, dann: DANN, model: nn.Module, source: Labelled) -> None:
        self.dann, (self.x, self.y) = dann, source
        self.features = Features(model.eval(), dann.features, self.x[:2])
        width = self.features(self.x[:2]).shape[1]
        self.critic = nn.Sequential(nn.Linear(width, 100), nn.ReLU(), nn.Linear(100, 1)).to(self.x)
        self.trainer = Trainer(dann, model, self.x, self.critic)
        self.batches = minibatches(len(self.x), dann.minibatch, self.x.device)
        self.losses: list[Tensor] = []

    def loss(self, u: Tensor) -> Tensor:
        """Class loss on a source minibatch, plus the critic's loss behind gradient reversal."""
        rows = next(self.batches)
        # Separate passes, so that BatchNorm normalises each domain by itself.
        source, logits = self.features.with_logits(self.x[rows])
        features = torch.cat([source, self.features(u)])
        progress = self.trainer.taken / self.dann.steps
        weight = self.dann.reversal * (2 / (1 + math.exp(-10 * progress)) - 1)
        features.register_hook(lambda gradient: -weight * gradient)
        says_source, says_target = self.critic(features).float().split([len(rows), len(u)])
        critic_loss = (F.softplus(says_source).mean() + F.softplus(-says_target).mean()) / 2
        losses = torch.stack([F.cross_entropy(logits, self.y[rows]), critic_loss])
        self.losses.append(losses.detach())
        return losses.sum()

    def diagnosis(self) -> Diagnosis:
        parts = torch.stack(self.losses).tensor_split(min(len(self.losses), 40))
        means = torch.stack([part.mean(0) for part in parts]).nan_to_num(0, 0, 0)
        classes, critic = means.T.tolist()
        # A critic that can only guess has a loss of ln 2.
        flags = {"critic-won": _CRITIC_WON} if max(critic[-4:]) < 0.05 else {}
        return Diagnosis(curves={"class loss": classes, "critic's loss": critic}, flags=flags)

    def step(self, u: Tensor) -> None:
        self.trainer.step(lambda: self.loss(_two_or_more(u)))

    def objective(self) -> Callable[[Tensor], Tensor]:
        """The part of L(f∘φ, D) + d(φ(D), φ(U)) that depends on U. The distance d is large where
        the critic's loss is small."""

        def distance(u: Tensor) -> Tensor:
            with self.trainer.shortcuts.applied(u.device):
                return F.logsigmoid(self.critic(self.features(_two_or_more(u))).float()).mean()

        return distance


def _two_or_more(x: Tensor) -> Tensor:
    return x if len(x) > 1 else torch.cat([x, x])


def _take_statistics(model: nn.Module, x: Tensor) -> None:
    """Store the test batch's statistics, since the target passes were normalised by those."""
    if len(x) == 1:
        return  # One input has no variance. The running mix of both domains stays
    for layer in batch_norms(model):
        layer.train().momentum = 1.0
    with torch.no_grad():
        model(x.clone())
    model.eval()
