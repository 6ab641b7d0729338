"""DANN (Ganin et al., 2016) from a random start: learn features on which a critic can't tell
the source data from the test batch."""

import math
from collections.abc import Callable
from inspect import ismethod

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
        feeds = (learner.feed(x[rows]) for rows in batches)
        losses = learner.trainer.run(learner.losses, feeds, "DANN")
        _take_statistics(model, x)
        vars(model)["diagnosis"] = _diagnosis(losses)
        return model

    def learner(self, model: nn.Module, x: Tensor, source: Labelled | None, steps: int) -> _Learner:
        recipe = self.model_copy(update={"steps": steps})
        return _Learner(recipe, reinitialise(model), needed_source(source, self))


class _Learner:
    def __init__(self, dann: DANN, model: nn.Module, source: Labelled) -> None:
        self.dann, (self.x, self.y) = dann, source
        self.features, critic = _features_and_critic(model.eval(), dann.features, self.x[:2])
        self.critic = critic.to(self.x)
        self.trainer = Trainer(dann, model, self.x, self.critic)
        self.batches = minibatches(len(self.x), dann.minibatch, self.x.device)

    def feed(self, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the next step's losses are of."""
        progress = self.trainer.taken / self.dann.steps
        weight = self.dann.reversal * (2 / (1 + math.exp(-10 * progress)) - 1)
        return next(self.batches), u, u.new_full((), weight)

    def losses(self, rows: Tensor, u: Tensor, reversal: Tensor) -> Tensor:
        """The class loss on a source minibatch, and the critic's behind gradient reversal."""
        # Separate passes, so that BatchNorm normalises each domain by itself.
        source, logits = self.features.with_logits(self.x[rows])
        features = torch.cat([source, self.features(u)])
        features.register_hook(lambda gradient: -reversal * gradient)
        says_source, says_target = self.critic(features).float().split([len(rows), len(u)])
        critic_loss = (F.softplus(says_source).mean() + F.softplus(-says_target).mean()) / 2
        return torch.stack([F.cross_entropy(logits, self.y[rows]), critic_loss])

    def step(self, u: Tensor) -> None:
        self.trainer.step(self.losses, *self.feed(_two_or_more(u)))

    def objective(self) -> Callable[[Tensor], Tensor]:
        """The part of L(f∘φ, D) + d(φ(D), φ(U)) that depends on U. The distance d is large where
        the critic's loss is small."""

        def distance(u: Tensor) -> Tensor:
            with self.trainer.shortcuts.applied(u.device):
                return F.logsigmoid(self.critic(self.features(_two_or_more(u))).float()).mean()

        return distance


def _features_and_critic(
    model: nn.Module, name: str | None, sample: Tensor
) -> tuple[Features, nn.Module]:
    """A network with a `domain_head` has its `encoder` matched, by that convolutional critic."""
    for path, part in model.named_modules() if name is None else ():
        if ismethod(head := getattr(part, "domain_head", None)) and hasattr(part, "encoder"):
            return Features(model, f"{path}.encoder".lstrip("."), sample), head()
    features = Features(model, name, sample)
    width = features(sample)[0].numel()
    return features, nn.Sequential(
        nn.Flatten(), nn.Linear(width, 100), nn.ReLU(), nn.Linear(100, 1)
    )


def _diagnosis(losses: Tensor) -> Diagnosis:
    parts = losses.tensor_split(min(len(losses), 40))
    classes, critic = torch.stack([part.mean(0) for part in parts]).nan_to_num(0, 0, 0).T.tolist()
    # A critic that can only guess has a loss of ln 2.
    flags = {"critic-won": _CRITIC_WON} if max(critic[-4:]) < 0.05 else {}
    return Diagnosis(curves={"class loss": classes, "critic's loss": critic}, flags=flags)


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
