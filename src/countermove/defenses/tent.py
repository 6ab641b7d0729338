"""Tent (Wang et al., 2021): lower the batch's entropy by training normalisation layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveFloat
from torch import Tensor, nn

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import entropy
from countermove.defenses.stepwise import Online
from countermove.defenses.tunable import Tunable
from countermove.runtime.predictor import Labelled


class Tent(Online[Descent]):
    """Test-batch BatchNorm, plus Adam on every scale and shift."""

    default_batch_size: ClassVar[int] = 200

    lr: PositiveFloat = 1e-3

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> Descent:
        return Descent(net.origin())

    def update(self, net: Tunable, state: Descent, x: Tensor) -> Descent:
        gradient = net.gradient(state.weights, x, lambda logits: entropy(logits).mean())
        return state.adam(gradient, self.lr)

    def learner(
        self,
        model: nn.Module,
        x: Tensor,
        source: Labelled | None,
        steps: int,
        state: Descent | None = None,
    ) -> _Learner:
        net = self.tunable(model)
        return _Learner(self, net, state or self.start(net, x, source))


@dataclass
class _Learner:
    tent: Tent
    net: Tunable
    state: Descent

    def objective(self) -> Callable[[Tensor], Tensor]:
        return lambda u: entropy(self.net(self.state.weights, u)).mean()

    def step(self, u: Tensor) -> None:
        self.state = self.tent.update(self.net, self.state, u)
