"""Parts that several defenses are built from."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from countermove.errors import InputError
from countermove.runtime.predictor import Labelled

Weights = dict[str, Tensor]

_NORMS = (_BatchNorm, nn.GroupNorm, nn.LayerNorm)


def needed_source(source: Labelled | None, defense: object) -> Labelled:
    if source is None:
        raise InputError(f"{type(defense).__name__} trains on labelled data: pass source=(x, y).")
    return source


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def scales_and_shifts(model: nn.Module) -> Weights:
    """The parameters of the normalisation layers, by name."""
    return {
        name: weight
        for name, weight in model.named_parameters()
        if isinstance(model.get_submodule(name.rpartition(".")[0]), _NORMS)
    }


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


@dataclass(frozen=True)
class Adam:
    """Weights under Adam as a value. A step makes a new one, so it can be differentiated."""

    weights: Weights
    means: Weights
    squares: Weights
    taken: int = 0

    @classmethod
    def starting_at(cls, weights: Weights) -> "Adam":
        # Half precision would round a small step away.
        weights = {
            name: weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True)
            for name, weight in weights.items()
        }
        zeros = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        return cls(weights, zeros, zeros)

    def step(self, gradients: Weights, lr: float) -> "Adam":
        weights, means, squares, taken = {}, {}, {}, self.taken + 1
        for name, gradient in gradients.items():
            means[name] = 0.9 * self.means[name] + 0.1 * gradient
            squares[name] = 0.999 * self.squares[name] + 0.001 * gradient.square()
            # The 1e-30 keeps the root's slope finite at a zero gradient.
            deviation = (squares[name] / (1 - 0.999**taken) + 1e-30).sqrt() + 1e-8
            weights[name] = self.weights[name] - lr / (1 - 0.9**taken) * means[name] / deviation
        return Adam(weights, means, squares, taken)
