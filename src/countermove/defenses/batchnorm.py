"""Test-batch BatchNorm (Nado et al., 2020; Schneider et al., 2020)."""

from typing import ClassVar

from torch import Tensor, nn

from countermove.defenses.parts import batch_norms
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.runtime.statistics import LiveStatistics
from countermove.settings import Settings


class BatchNorm(Settings):
    """Normalise with the batch's own mean and biased variance. No gradients, and no memory."""

    default_batch_size: ClassVar[int] = 200

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None = None) -> nn.Module:
        if not batch_norms(model):
            raise InputError("Test-batch BatchNorm needs a model with BatchNorm layers.")
        return LiveStatistics(model.eval().requires_grad_(False))
