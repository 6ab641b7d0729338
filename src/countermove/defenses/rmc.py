"""Runtime masking and cleansing (Wu, Yuan and Wu, 2020), as in the code of Chen et al. (2022):
before each prediction, train on the input's nearest neighbours in an adversarial pool."""

from dataclasses import dataclass
from itertools import islice
from math import ceil, inf
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.features import Features
from countermove.defenses.parts import Budget, OneEach, OwnThreat, needed_source
from countermove.progress import track
from countermove.runtime.copies import private_copy
from countermove.runtime.predictor import Labelled, logits_of
from countermove.runtime.seeds import Seed, seeded
from countermove.store.fingerprint import fingerprint
from countermove.training.adversary import adversarial_examples, evaluating
from countermove.training.loop import Recipe, StepLoss, Trainer, minibatches

_CHUNK = 256
# The last pool built. It is public and depends on nothing but its key, so no call can tell.
_pools: dict[str, tuple[Tensor, Tensor, Tensor]] = {}


@dataclass(frozen=True)
class RMCState:
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]


class RMC(OwnThreat):
    default_batch_size: ClassVar[int] = 1

    eps: Budget = 8 / 255
    copies: NonNegativeInt = 4  # Of the source under PGD, in the pool beside the source itself
    attack_steps: PositiveInt = 40
    neighbours: int = Field(default=1024, ge=20)
    lr: PositiveFloat = 2.5e-5
    minibatch: PositiveInt = 128
    epochs: PositiveInt = 100  # At most
    patience: PositiveInt = 5
    features: str | None = None  # The layer that defines distance. Default: what the head reads
    bf16: bool = True

    def __call__(
        self, model: nn.Module, x: Tensor, source: Labelled | None, state: RMCState | None = None
    ) -> tuple[nn.Module, RMCState]:
        source = needed_source(source, self)
        describe = Features(private_copy(model, "the model").eval(), self.features, x[[0, -1]])
        xs, ys, places = self._pool(model, describe, source)
        recipe = Recipe(lr=self.lr, schedule="constant", bf16=self.bf16)
        trainer, predictors = Trainer(recipe, model, xs), []
        if state is not None:
            model.load_state_dict(state.weights)
            trainer.resume(state.moments, 0)

        def loss(inputs: Tensor, labels: Tensor) -> Tensor:
            return F.cross_entropy(logits_of(model, inputs), labels)

        for image in x.split(1):
            with torch.no_grad():
                distances = torch.cdist(describe(image).flatten(1).float(), places)[0]
            near = distances.topk(min(self.neighbours, len(xs)), largest=False).indices
            top = len(near) // 5  # A quarter of the nearest fifth is held out
            near = torch.cat([near[torch.randperm(top)], near[top:]])
            self._fit(model, trainer, loss, (xs[near], ys[near]), top // 4)
            predictors.append(private_copy(model, "the model").eval().requires_grad_(False))
            clean = torch.randint(len(source[0]), (self.neighbours,))
            self._fit(model, trainer, loss, (xs[clean], ys[clean]), self.neighbours // 8)
        return OneEach.of(predictors), RMCState(model.state_dict(), trainer.moments())

    def _fit(
        self, model: nn.Module, trainer: Trainer, loss: StepLoss, data: Labelled, held_out: int
    ) -> None:
        """Train until the loss is tiny, and that of the first `held_out` rows has stalled."""
        (check_x, x), (check_y, y) = (values.tensor_split([max(held_out, 1)]) for values in data)
        batches, least, stalled = minibatches(len(x), self.minibatch, x.device), inf, 0

        for _ in range(self.epochs):
            epoch = islice(batches, ceil(len(x) / self.minibatch))
            losses = [trainer.step(loss, x[rows], y[rows]) for rows in epoch]
            with torch.no_grad(), evaluating(model):
                check = float(loss(check_x, check_y))
            least, stalled = min(least, check), 0 if check < least else stalled + 1
            if stalled >= self.patience and torch.stack(losses).mean() < 0.01:
                break
        trainer.optimizer.zero_grad()

    def _pool(
        self, model: nn.Module, describe: Features, source: Labelled
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs with the clean ones first, their labels, and their features under F."""
        key, (x, y) = fingerprint((self, model, source, source[0].device)), source
        if (pool := _pools.get(key)) is None:
            threat, parts = self.threat_on(x), list(x.split(_CHUNK))
            chunks = list(zip(parts, y.split(_CHUNK), strict=True))
            with seeded(Seed(0)):
                for xs, ys in track(chunks * self.copies, "RMC's pool"):
                    parts.append(adversarial_examples(model, xs, ys, threat, self.attack_steps))
            with torch.no_grad():
                places = torch.cat([describe(part).flatten(1).float() for part in parts])
            _pools.clear()
            pool = _pools[key] = torch.cat(parts), y.repeat(self.copies + 1), places
        return pool
