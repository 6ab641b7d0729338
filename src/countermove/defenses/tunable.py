"""A network as a function of some of its weights, held as one flat vector."""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import has_torch_function

from countermove.defenses.parts import Statistics, normalising
from countermove.errors import InputError
from countermove.runtime.fast import Shortcuts, shortcuts_by_make
from countermove.runtime.predictor import as_logits
from countermove.runtime.statistics import Rewrite


class Tunable(nn.Module):
    """`model` with the parameters `names`, by default all, opened up. Dropout stays off.

    With `bf16`, gradients may be taken in it, and with `throughout` predictions too.
    """

    def __init__(
        self,
        model: nn.Module,
        statistics: Statistics,
        names: list[str] | None = None,
        bf16: bool = False,
        throughout: bool = False,
    ) -> None:
        super().__init__()
        self.net = normalising(model.eval().requires_grad_(False), statistics)
        own = dict(model.named_parameters())
        if not own:
            raise InputError("This defense trains the model's weights, and the model has none.")
        prefix = "" if self.net is model else "predictor."
        self.opened = {prefix + name: own[name] for name in names or own}
        self.bf16, self.throughout, self.known = bf16, throughout, dict[torch.Size, Shortcuts]()
        self.passes = deque[tuple[Tensor, Tensor, Tensor]](maxlen=2)  # Weights, inputs, logits

    def origin(self) -> Tensor:
        """The trained weights. Half precision would round a small step away."""
        flat = torch.cat([weight.flatten() for weight in self.opened.values()])
        return flat.to(torch.promote_types(flat.dtype, torch.float32))

    def forward(self, weights: Tensor, x: Tensor, update: bool = False) -> Tensor:
        """The logits of `x`. A table of BatchNorm's `weights` holds a row for each input."""
        parts = weights.split([old.numel() for old in self.opened.values()], -1)
        named = {
            name: part.reshape(*weights.shape[:-1], *old.shape).to(old.dtype)
            for (name, old), part in zip(self.opened.items(), parts, strict=True)
        }
        rough = (update or self.throughout) and not x.requires_grad
        shortcuts = self._shortcuts(x) if rough else self._shortcuts(x).exact()
        by_row = Rewrite(lambda call: call) if weights.ndim == 2 else nullcontext()
        with shortcuts.applied(x.device), by_row:
            return as_logits(functional_call(self.net, named, x.clone()), len(x))

    def _shortcuts(self, x: Tensor) -> Shortcuts:
        if x.shape[1:] not in self.known:
            self.known[x.shape[1:]] = shortcuts_by_make(self.net, x, self.bf16)
        return self.known[x.shape[1:]]

    def recall(self, weights: Tensor, x: Tensor) -> Tensor | None:
        """The logits, once, if a gradient has just needed the same ones."""
        passes, self.passes = self.passes, deque(maxlen=2)
        if x.requires_grad or has_torch_function((x,)):  # Somebody wants the pass itself
            return None
        return next((z for at, seen, z in passes if at is weights and seen.equal(x)), None)

    def gradient(self, weights: Tensor, x: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient in the weights of a `loss` of the logits of `x`.

        If `x` requires a gradient, the result can be differentiated in turn.
        """
        own = weights.clone() if weights.requires_grad and x.requires_grad else weights.detach()
        with torch.enable_grad():
            logits = self(own.requires_grad_(), x, update=True)
            value = loss(logits)
        if self.throughout and not x.requires_grad:
            self.passes.append((weights, x.clone(), logits.detach()))
        return torch.autograd.grad(value, own, create_graph=x.requires_grad)[0]


class Tuned(nn.Module):
    """A predictor: the network at `weights`."""

    weights: Tensor

    def __init__(self, net: Tunable, weights: Tensor) -> None:
        super().__init__()
        self.net = net
        self.register_buffer("weights", weights)

    def forward(self, x: Tensor) -> Any:
        if (logits := self.net.recall(self.weights, x)) is not None:
            return logits
        if self.weights.ndim == 1:
            return self.net(self.weights, x)
        return self.net(self.weights[torch.arange(len(x), device=x.device) % len(self.weights)], x)
