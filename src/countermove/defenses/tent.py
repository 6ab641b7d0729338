"""Tent (Wang et al., 2021): lower the batch's entropy by training normalisation layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call

from countermove.defenses.parts import Adam, Weights, entropy, scales_and_shifts
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled, as_logits
from countermove.runtime.statistics import LiveStatistics
from countermove.settings import Settings


class Tent(Settings):
    """Test-batch BatchNorm, plus Adam on every scale and shift. Dropout stays off."""

    default_batch_size: ClassVar[int] = 200

    lr: PositiveFloat = 1e-3
    steps: PositiveInt = 1
    predict: Literal["before", "after"] = "before"  # The last update. Published: before

    def __call__(
        self, model: nn.Module, x: Tensor, source: Labelled | None = None, state: Adam | None = None
    ) -> tuple[nn.Module, Adam]:
        live, state = _start(model, state)
        before = state
        for _ in range(self.steps):
            before, state = state, self.update(live, state, x)
        live.load_state_dict((before if self.predict == "before" else state).weights, strict=False)
        return live, state

    def update(self, live: nn.Module, state: Adam, x: Tensor) -> Adam:
        """One step. If `x` requires a gradient, the new state is differentiable in it."""
        weights = {
            name: weight if weight.requires_grad else weight.detach().requires_grad_()
            for name, weight in state.weights.items()
        }
        gradients = torch.autograd.grad(
            mean_entropy(live, weights, x),
            list(weights.values()),
            create_graph=x.requires_grad,
            materialize_grads=True,
        )
        return state.step(dict(zip(weights, gradients, strict=True)), self.lr)

    def learner(
        self,
        model: nn.Module,
        x: Tensor,
        source: Labelled | None,
        steps: int,
        state: Adam | None = None,
    ) -> "_Learner":
        return _Learner(self, *_start(model, state))


def mean_entropy(live: nn.Module, weights: Weights, x: Tensor) -> Tensor:
    weights = {name: weight.to(live.get_parameter(name).dtype) for name, weight in weights.items()}
    return entropy(as_logits(functional_call(live, weights, x.clone()), len(x))).mean()


def _start(model: nn.Module, state: Adam | None) -> tuple[nn.Module, Adam]:
    live = LiveStatistics(model.eval().requires_grad_(False))
    if not (weights := scales_and_shifts(live)):
        raise InputError(
            "Tent trains the scales and shifts of BatchNorm, GroupNorm or LayerNorm layers, and "
            "this model has no such normalisation layer."
        )
    return live, state or Adam.starting_at(weights)


@dataclass
class _Learner:
    tent: Tent
    live: nn.Module
    state: Adam

    def objective(self) -> Callable[[Tensor], Tensor]:
        return lambda u: mean_entropy(self.live, self.state.weights, u)

    def step(self, u: Tensor) -> None:
        self.state = self.tent.update(self.live, self.state, u)
