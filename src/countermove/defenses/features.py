"""Read a classifier's feature layer as it runs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from countermove.errors import InputError
from countermove.runtime.predictor import logits_of


class _Reached(Exception):
    """Ends a forward pass at the feature layer."""


class Features:
    """The output of the layer `name`. With no name, the input of the model's dense head."""

    def __init__(self, model: nn.Module, name: str | None, sample: Tensor) -> None:
        self.model, self.named = model, name is not None
        layers = dict(model.named_modules())
        if name is not None and name not in layers:
            known = ", ".join(list(layers)[1:41])
            raise InputError(f"The model has no layer {name!r}. Its layers begin: {known}.")
        self.layer = _head(model, sample) if name is None else layers[name]

    def with_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with self._watching(seen, stop=False):
            logits = logits_of(self.model, x)
        return seen[0], logits

    def __call__(self, x: Tensor) -> Tensor:
        seen: list[Tensor] = []
        try:
            with self._watching(seen, stop=True):
                self.model(x.clone())
        except _Reached:
            return seen[0]
        raise InputError("The model never calls the layer named as its features. Name another.")

    def _watching(self, seen: list[Tensor], stop: bool) -> torch.utils.hooks.RemovableHandle:
        def keep(layer: nn.Module, inputs: Any, output: Any) -> None:
            features = output if self.named else inputs[0]
            if not isinstance(features, Tensor):
                raise InputError("The layer named as the features must give one tensor.")
            seen.append(features.clone())  # An in-place ReLU may follow
            if stop:
                raise _Reached

        return self.layer.register_forward_hook(keep)


def _head(model: nn.Module, sample: Tensor) -> nn.Module:
    """The first linear layer after the last convolution that takes one learnt vector an input."""
    found: list[nn.Module] = []

    def note(layer: nn.Module, inputs: Any) -> None:
        if isinstance(layer, _ConvNd):
            found.clear()
        elif inputs[0].ndim == 2 and inputs[0].requires_grad:
            found.append(layer)

    layers = [layer for layer in model.modules() if isinstance(layer, _ConvNd | nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    model.eval().requires_grad_()(sample.detach().clone())
    for hook in hooks:
        hook.remove()
    if not found:
        raise InputError(
            "No feature layer was found: the model has no linear layer after a hidden one. "
            "Name the layer whose output is to be matched, as in DANN(features='layer3')."
        )
    return found[0]
