"""MEMO (Zhang, Levine and Finn, 2022): for each image by itself, train all weights so that its
AugMix views agree on one confident prediction."""

from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.augmentations import augmix, require_images
from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import OneEach, marginal_entropy
from countermove.defenses.stepwise import Episodic
from countermove.defenses.tunable import Tunable
from countermove.runtime.device import require_memory


class MEMO(Episodic):
    default_batch_size: ClassVar[int] = 1

    lr: PositiveFloat = 5e-3
    views: PositiveInt = 32
    flip: bool = True  # Whether views may be mirrored. Turn it off for digits and text
    bf16: bool = True

    def tunable(self, model: nn.Module) -> Tunable:
        return self.opening(model)

    def episode(self, net: Tunable, x: Tensor, depth: int) -> nn.Module:
        require_images(x, self)
        require_memory(x.device, net.origin().nbytes, len(x))
        return OneEach.of([Episodic.episode(self, net, image, depth) for image in x.split(1)])

    def update(self, net: Tunable, state: Descent, x: Tensor) -> Descent:
        views = augmix(x.expand(self.views, -1, -1, -1), self.flip)
        return state.sgd(net.gradient(state.weights, views, marginal_entropy), self.lr)
