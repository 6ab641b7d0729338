"""TTT (Sun et al., 2020): before predicting an image, train on telling how its copies were rotated.
The class head gets no gradient, so only the shared encoder and the rotation head move."""

from functools import partial
from typing import Any, ClassVar, Literal

import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import OneEach, Statistics
from countermove.defenses.stepwise import Episodic, Online, Stepwise
from countermove.defenses.tunable import Tunable
from countermove.runtime.device import require_memory
from countermove.runtime.predictor import Labelled
from countermove.training.augment import crop_and_flip
from countermove.training.rotation import check_rotation_head, check_square, rotated


class _RotationHead(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, x: Tensor) -> Any:
        return self.model.rotation_logits(x)


class _TwoHeaded(Tunable):
    """The classes, and in `rotation` the other head, as functions of the same weights."""

    def __init__(self, model: nn.Module, statistics: Statistics, bf16: bool) -> None:
        check_rotation_head(model)
        super().__init__(model, statistics)
        self.rotation = Tunable(_RotationHead(model), statistics, bf16=bf16)


class _Rotating(Stepwise[Descent]):
    default_batch_size: ClassVar[int] = 1

    predict: Literal["before", "after"] = "after"
    statistics: Statistics = "source"
    lr: PositiveFloat = 1e-3
    views: PositiveInt = 32
    augment: bool = True  # Whether copies are shifted and mirrored. Turn it off for digits and text
    bf16: bool = True

    def tunable(self, model: nn.Module) -> Tunable:
        return _TwoHeaded(model, self.statistics, self.bf16)

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> Descent:
        check_square(x)
        return Descent(net.origin())

    def update(self, net: Tunable, state: Descent, x: Tensor) -> Descent:
        assert isinstance(net, _TwoHeaded)
        copies = x.repeat(self.views, 1, 1, 1)
        views, turns = rotated(crop_and_flip(copies) if self.augment else copies)
        loss = partial(F.cross_entropy, target=turns)
        return state.sgd(net.rotation.gradient(state.weights, views, loss), self.lr)


class TTT(_Rotating, Episodic):
    """The standard version: each image starts from the trained weights."""

    steps: PositiveInt = 10

    def episode(self, net: Tunable, x: Tensor, depth: int) -> nn.Module:
        require_memory(x.device, net.origin().nbytes, len(x))
        return OneEach.of([Episodic.episode(self, net, image, depth) for image in x.split(1)])


class OnlineTTT(_Rotating, Online[Descent]):
    """One step on each image, or batch, from the weights that the last one left."""
