"""CoTTA (Wang et al., 2022): all weights learn from a slowly moving teacher, which also predicts.
A few return to their trained values at every step."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.augmentations import distort, require_images
from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import Share
from countermove.defenses.stepwise import Online
from countermove.defenses.tunable import Tunable, Tuned
from countermove.runtime.predictor import Labelled


@dataclass(frozen=True)
class CoTTAState(Descent):
    teacher: Tensor = field(kw_only=True)


class CoTTA(Online[CoTTAState]):
    default_batch_size: ClassVar[int] = 200

    lr: PositiveFloat = 1e-3
    decay: Share = 0.999  # Of the teacher
    restore: Share = 0.01  # The chance of each weight, at each step
    confidence: Share = 0.92  # Below this mean confidence of F, the teacher averages over views
    views: PositiveInt = 32
    flip: bool = True  # Whether views may be mirrored. Turn it off for digits and text

    def tunable(self, model: nn.Module) -> Tunable:
        return self.opening(model)

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> CoTTAState:
        if self.confidence:
            require_images(x, self)
        return CoTTAState(net.origin(), teacher=net.origin())

    def predictor(self, net: Tunable, state: CoTTAState) -> nn.Module:
        return _Teacher(self, net, state.teacher)

    def update(self, net: Tunable, state: CoTTAState, x: Tensor) -> CoTTAState:
        with torch.set_grad_enabled(x.requires_grad):
            taught = self.predictor(net, state)(x).softmax(1)
        gradient = net.gradient(state.weights, x, lambda logits: F.cross_entropy(logits, taught))
        state = state.adam(gradient, self.lr)
        restored = torch.rand_like(state.weights) < self.restore
        return replace(
            state,
            teacher=state.teacher.lerp(state.weights, 1 - self.decay),
            weights=torch.where(restored, net.origin(), state.weights),
        )


class _Teacher(Tuned):
    def __init__(self, cotta: CoTTA, net: Tunable, weights: Tensor) -> None:
        super().__init__(net, weights)
        self.cotta = cotta

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            confidence = self.net(self.net.origin(), x).softmax(1).amax(1).mean()
        if confidence >= self.cotta.confidence:
            return self.net(self.weights, x)  # type: ignore[no-any-return]
        # A gradient through every view wouldn't fit in memory. One view estimates their mean.
        views = range(1 if x.requires_grad else self.cotta.views)
        passes = [self.net(self.weights, distort(x, self.cotta.flip)) for _ in views]
        return torch.stack(passes).mean(0)
