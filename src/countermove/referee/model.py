"""Taking in the user's model: a private copy, the layout that it reads, and what it is like."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from countermove.errors import InputError
from countermove.runtime.copies import private_copy
from countermove.runtime.device import plain_autograd
from countermove.runtime.fast import chunk_rows, sampled_traits
from countermove.runtime.predictor import Predictor, as_logits, dtype_of, logits_of, scores_in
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
    while isinstance(module, nn.DataParallel | DistributedDataParallel) or hasattr(
        module, "_orig_mod"
    ):
        module = next(module.children())  # These wrappers, and torch.compile's, change no output
    module = private_copy(module, "the model").to(device)
    for layer in module.modules():  # Constants that were never registered as buffers move too
        vars(layer).update(
            {k: v.to(device) for k, v in vars(layer).items() if isinstance(v, Tensor)}
        )
    with suppress(NotImplementedError):  # An exported program's mode is fixed
        module.eval()
    module.zero_grad()  # Left-over gradients might come from the test labels
    return module


def precision(model: nn.Module, x: Tensor) -> torch.dtype:
    """The precision in which the model is given its inputs."""
    return dtype_of(model) or x.dtype


def in_layout(model: nn.Module, x: Tensor, name: str, device: torch.device) -> Tensor:
    return layout_of(model, x, name, device)(x)


def layout_of(
    model: nn.Module, x: Tensor, name: str, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """How to give the model inputs like `x`: as they are, or moved from NHWC or NHW to NCHW.

    A model that turns out to give a single score is changed to give two.
    """
    layouts: list[Callable[[Tensor], Tensor]] = [Tensor.contiguous]
    if x.ndim == 3:
        layouts.append(lambda x: x[:, None].contiguous())
    elif x.ndim == 4 and x.shape[3] <= 4:
        layouts.append(lambda x: x.permute(0, 3, 1, 2).contiguous())
    errors = []
    for layout in layouts:
        pair, probed = (
            layout(x[[0, -1]]).to(device, precision(model, x)),
            private_copy(model, "the model"),
        )
        try:
            output = probed(pair.clone())
        except Exception as error:
            errors.append(error)
            continue
        if scores_in(output).shape in ((2,), (2, 1)):
            _give_two_scores(model, pair)
        else:
            as_logits(output, 2)
        return layout
    hint = " If it runs only on the CPU, set device to 'cpu'." * (device.type != "cpu")
    raise InputError(
        f"The model can't take {name}, whose rows have shape {tuple(x.shape[1:])}: "
        f"{errors[0]}.{hint}"
    ) from errors[0]


def _give_two_scores(model: nn.Module, x: Tensor) -> None:
    far = torch.cat([scale * x + shift for scale in (1, 100, -100) for shift in (0, 100, -100)])
    scores = scores_in(private_copy(model, "the model")(far))
    is_probability = bool(((scores >= 0) & (scores <= 1)).all())

    def two(module: nn.Module, inputs: Any, output: Any) -> Tensor:
        score = scores_in(output).reshape(-1, 1)
        return torch.cat([1 - score if is_probability else 0 * score, score], 1)

    model.register_forward_hook(two)


@dataclass(frozen=True)
class Subject:
    """A model that nobody is handed, only copies of it."""

    model: nn.Module
    dtype: torch.dtype
    classes: int
    footprint: Footprint
    chunk: int
    sample: Tensor

    @classmethod
    def of(cls, model: nn.Module, x: Tensor) -> Subject:
        dtype = precision(model, x)
        probed, sample = private_copy(model, "the model"), x[:256].to(dtype)
        classes = _check_unchanging(probed, sample[[0, -1]]).shape[1]
        footprint = footprint_of(probed, sample)
        return cls(
            model, dtype, classes, footprint, chunk_rows(footprint, x.device), sample.clone()
        )

    @cached_property
    def traits(self) -> Traits:
        with plain_autograd():
            return sampled_traits(self.copy(), self.sample, self.footprint)

    def copy(self) -> nn.Module:
        return private_copy(self.model, "the model")


def _check_unchanging(model: nn.Module, x: Tensor) -> Tensor:
    def run() -> Tensor:
        with seeded(Seed(0)):
            return logits_of(model, x).detach().nan_to_num()

    def stored() -> list[Tensor]:
        return [value.detach().clone() for value in (*model.parameters(), *model.buffers())]

    first, before = run(), stored()
    if not torch.equal(first, run()) and not all(map(torch.equal, before, stored(), strict=False)):
        raise InputError(
            "The model changes itself when called, so an attacker's queries would alter what is "
            "measured. Pass the network before wrapping as the model, and "
            "cm.defenses.SelfAdapting(wrap) as the defense."
        )
    return first
