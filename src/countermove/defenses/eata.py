"""EATA (Niu et al., 2022): Tent on the inputs that are confident and unlike those seen before, with
a penalty on moving the weights that matter to clean data."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import entropy, mean_over
from countermove.defenses.stepwise import Online
from countermove.defenses.tunable import Tunable
from countermove.runtime.predictor import Labelled


@dataclass(frozen=True)
class EATAState(Descent):
    fisher: Tensor | float = 0.0
    typical: Tensor | None = None  # The moving average of the predictions that were kept


class EATA(Online[EATAState]):
    """With no source data there is no penalty, which is the paper's ETA."""

    default_batch_size: ClassVar[int] = 64

    lr: PositiveFloat = 2.5e-4
    margin: PositiveFloat = 0.4  # The entropy of a reliable input, at most, as a share of ln K
    # The published values differ with the number of classes K, so by default these follow it.
    similarity: PositiveFloat | None = None  # 0.4 at K = 10, falling to 0.05 by K = 1,000
    penalty: NonNegativeFloat | None = None  # 1, and 2,000 from K = 1,000
    fisher_inputs: PositiveInt = 2000

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> EATAState:
        weights = net.origin()
        if source is None:
            return EATAState(weights)
        rows = torch.randperm(len(source[0]))[: self.fisher_inputs]
        batches = rows.split(self.default_batch_size)
        squares = (
            net.gradient(weights, source[0][part], lambda z: F.cross_entropy(z, z.argmax(1))) ** 2
            for part in batches
        )
        return EATAState(weights, fisher=sum(squares) / len(batches))

    def update(self, net: Tunable, state: EATAState, x: Tensor) -> EATAState:
        kept: list[Tensor] = []

        def loss(logits: Tensor) -> Tensor:
            classes, shares = logits.shape[1], logits.detach().softmax(1)
            limit, entropies = self.margin * math.log(classes), entropy(logits)
            chosen = entropies < limit
            if state.typical is not None:
                similarity = self.similarity or max(0.4 * math.sqrt(10 / classes), 0.05)
                chosen &= F.cosine_similarity(shares, state.typical[None]) < similarity
            kept.append(shares[chosen])
            # This has the gradient of exp(E0 − H) · H with the weight held fixed.
            return -mean_over(torch.exp(limit - entropies), chosen)

        gradient = net.gradient(state.weights, x, loss)
        (count, classes), typical = kept[0].shape, kept[0].mean(0)
        if not count:
            return state
        penalty = (2000 if classes >= 1000 else 1) if self.penalty is None else self.penalty
        gradient = gradient + 2 * penalty * state.fisher * (state.weights - net.origin())
        if state.typical is not None:
            typical = 0.9 * state.typical + 0.1 * typical
        return replace(state.sgd(gradient, self.lr, momentum=0.9), typical=typical)
