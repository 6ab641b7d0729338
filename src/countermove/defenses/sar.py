"""SAR (Niu et al., 2023): sharpness-aware entropy minimisation on the confident inputs, with a
return to the trained weights when the entropy gets suspiciously low."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import entropy, mean_over, scales_and_shifts
from countermove.defenses.stepwise import Online
from countermove.defenses.tunable import Tunable
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled


@dataclass(frozen=True)
class SARState(Descent):
    average: float | None = None  # Of the loss


class SAR(Online[SARState]):
    default_batch_size: ClassVar[int] = 64

    lr: PositiveFloat = 2.5e-4
    margin: PositiveFloat = 0.4  # The entropy of a reliable input, at most, as a share of ln K
    radius: PositiveFloat = 0.05
    reset_below: NonNegativeFloat = 0.2
    frozen: tuple[str, ...] = ("layer4", "blocks.9", "blocks.10", "blocks.11", "norm")  # The top

    def tunable(self, model: nn.Module) -> Tunable:
        names = scales_and_shifts(model, self)
        names = [name for name in names if not any(f".{top}." in f".{name}" for top in self.frozen)]
        if not names:
            raise InputError(f"frozen={self.frozen} leaves SAR no layer to train. Pass frozen=().")
        return self.opening(model, names)

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> SARState:
        return SARState(net.origin())

    def update(self, net: Tunable, state: SARState, x: Tensor) -> SARState:
        reliable, losses = x.new_ones(len(x)).bool(), []

        def loss(logits: Tensor) -> Tensor:
            nonlocal reliable  # The second pass filters what the first one kept
            entropies = entropy(logits)
            reliable = reliable & (entropies < self.margin * math.log(logits.shape[1]))
            losses.append(mean_over(entropies, reliable))
            return losses[-1]

        slope = net.gradient(state.weights, x, loss)
        worst = state.weights + self.radius * slope / (slope.norm() + 1e-12)
        stepped = state.sgd(net.gradient(worst, x, loss), self.lr, momentum=0.9)
        average, latest = state.average, float(losses[-1].detach())
        if reliable.any():
            average = latest if average is None else 0.9 * average + 0.1 * latest
        if average is not None and average < self.reset_below:
            stepped = SARState(net.origin())
        return replace(stepped, average=average)  # As in the authors' code, it outlives a reset
