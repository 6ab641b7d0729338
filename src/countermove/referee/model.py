"""Taking in the user's model: a private copy, the layout that it reads, and what it is like."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.fast import chunk_rows, sampled_traits
from countermove.runtime.predictor import Predictor, as_logits, dtype_of, logits_of, private_copy
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.traits import Footprint, Traits, footprint_of


class _Function(nn.Module):
    def __init__(self, function: Predictor) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Any:
        return self.function(x)


def private_model(model: Any, device: torch.device) -> nn.Module:
    if isinstance(model, type) or not callable(model):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    module = model if isinstance(model, nn.Module) else _Function(model)
    module = private_copy(module, "the model").to(device).eval()
    module.zero_grad()  # Left-over gradients might come from the test labels
    return module


def precision(model: nn.Module, x: Tensor) -> torch.dtype:
    """The precision in which the model is given its inputs."""
    return dtype_of(model) or x.dtype


def in_layout(model: nn.Module, x: Tensor, name: str, device: torch.device) -> Tensor:
    """`x` as it is if the model takes that, or else moved from NHWC or NHW to NCHW."""
    layouts = [x]
    if x.ndim == 3:
        layouts.append(x[:, None])
    elif x.ndim == 4 and x.shape[3] <= 4:
        layouts.append(x.permute(0, 3, 1, 2))
    errors = []
    for layout in layouts:
        pair = layout[[0, -1]].to(device, precision(model, x)).contiguous()
        try:
            output = private_copy(model, "the model")(pair)
        except Exception as error:
            errors.append(error)
        else:
            as_logits(output, 2)
            return layout.contiguous()
    raise InputError(
        f"The model can't take {name}, whose rows have shape {tuple(x.shape[1:])}: {errors[0]}"
    ) from errors[0]


@dataclass(frozen=True)
class Subject:
    """A model that nobody is handed, only copies of it."""

    model: nn.Module
    dtype: torch.dtype
    classes: int
    traits: Traits
    footprint: Footprint
    chunk: int

    @classmethod
    def of(cls, model: nn.Module, x: Tensor) -> "Subject":
        dtype = precision(model, x)
        probed, sample = private_copy(model, "the model"), x[:256].to(dtype)
        classes = _check_unchanging(probed, sample[[0, -1]]).shape[1]
        footprint = footprint_of(probed, sample)
        traits = sampled_traits(probed, sample, footprint)
        return cls(model, dtype, classes, traits, footprint, chunk_rows(footprint, x.device))

    def copy(self) -> nn.Module:
        return private_copy(self.model, "the model")


def _check_unchanging(model: nn.Module, x: Tensor) -> Tensor:
    def run() -> Tensor:
        with seeded(Seed(0)):
            return logits_of(model, x).detach().nan_to_num()

    def stored() -> list[Tensor]:
        return [value.detach().clone() for value in (*model.parameters(), *model.buffers())]

    first, before = run(), stored()
    if not torch.equal(first, run()) and not all(map(torch.equal, before, stored())):
        raise InputError(
            "The model changes itself when called, so an attacker's queries would alter what is "
            "measured. Pass the network before wrapping as the model, and "
            "cm.defenses.SelfAdapting(wrap) as the defense."
        )
    return first
