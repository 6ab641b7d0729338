"""Parts that several defenses are built from."""

from itertools import cycle
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from countermove.errors import InputError
from countermove.fraction import read_fraction
from countermove.runtime.predictor import Labelled, logits_of
from countermove.runtime.statistics import LiveStatistics
from countermove.settings import Settings
from countermove.threat import Bounds, Norm, Threat

Statistics = Literal["batch", "median", "source"]  # What BatchNorm normalises with


def _number(value: Any) -> Any:
    return read_fraction(value) if isinstance(value, str) else value


Budget = Annotated[PositiveFloat, BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1)]

_NORMS = (_BatchNorm, nn.GroupNorm, nn.LayerNorm)


def needed_source(source: Labelled | None, defense: object) -> Labelled:
    if source is None:
        raise InputError(f"{type(defense).__name__} trains on labelled data: pass source=(x, y).")
    return source


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def scales_and_shifts(model: nn.Module, defense: object) -> list[str]:
    """The names of the parameters of the normalisation layers."""
    names = [
        name
        for name, _ in model.named_parameters()
        if isinstance(model.get_submodule(name.rpartition(".")[0]), _NORMS)
    ]
    if not names:
        raise InputError(
            f"{type(defense).__name__} trains the scales and shifts of BatchNorm, GroupNorm or "
            "LayerNorm layers, and this model has no such normalisation layer."
        )
    return names


def normalising(model: nn.Module, statistics: Statistics) -> nn.Module:
    return model if statistics == "source" else LiveStatistics(model, statistics == "median")


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the rows' average prediction."""
    return entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))[0]


def mean_over(values: Tensor, chosen: Tensor) -> Tensor:
    """The mean of the `chosen` values, and 0 if there are none."""
    return values[chosen].sum(0) / chosen.sum().clamp(min=1)


class OneEach(nn.Module):
    """A predictor for each row of the batch."""

    def __init__(self, predictors: list[nn.Module]) -> None:
        super().__init__()
        self.predictors = nn.ModuleList(predictors)

    @classmethod
    def of(cls, predictors: list[nn.Module]) -> nn.Module:
        return cls(predictors) if predictors[1:] else predictors[0]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(list(map(logits_of, cycle(self.predictors), x.split(1))))


class OwnThreat(Settings):
    """The attacker that a defense trains against. The referee doesn't tell it the real one."""

    eps: Budget
    norm: Norm = "linf"
    bounds: Bounds = (0.0, 1.0)

    def threat_on(self, x: Tensor) -> Threat:
        if self.bounds and (x.min() < self.bounds[0] - 1e-4 or x.max() > self.bounds[1] + 1e-4):
            raise InputError(
                f"{type(self).__name__} has bounds={self.bounds}, and the inputs lie outside them. "
                "Give it the same bounds as the game."
            )
        return Threat(self.eps, self.norm, self.bounds)
