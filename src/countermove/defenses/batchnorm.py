"""Test-batch BatchNorm (Nado et al., 2020), and MedBN (Park et al., 2024)."""

from typing import ClassVar, Literal

from torch import Tensor, nn

from countermove.defenses.parts import batch_norms, normalising
from countermove.errors import InputError
from countermove.runtime.fast import Shortened, shortcuts_by_make
from countermove.runtime.predictor import Labelled
from countermove.settings import Settings


class BatchNorm(Settings):
    """Normalise with the batch's own mean and biased variance. No gradients, and no memory."""

    default_batch_size: ClassVar[int] = 200

    statistics: Literal["batch", "median"] = "batch"
    bf16: bool = False  # Where the hardware has it and the probe allows it

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None = None) -> nn.Module:
        if not batch_norms(model):
            raise InputError("Test-batch BatchNorm needs a model with BatchNorm layers.")
        live = normalising(model.eval().requires_grad_(False), self.statistics)
        return Shortened(live, shortcuts_by_make(live, x, self.bf16))


class MedBN(BatchNorm):
    """The same around each channel's median, which a few inputs can't move far."""

    statistics: Literal["batch", "median"] = "median"
