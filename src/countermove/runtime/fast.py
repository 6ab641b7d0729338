"""The fast path, for attacks and training alike: channels-last, bf16, frozen layers and chunks.

Each shortcut changes the arithmetic a little, so a probe admits it model by model.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from countermove.runtime.device import has_bf16, plain_autograd, total_memory
from countermove.runtime.frozen import Frozen
from countermove.runtime.layout import ChannelsLast
from countermove.runtime.predictor import Predictor, as_logits
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.traits import Footprint, Traits, footprint_of, traits_of

PROBE_ROWS = 16
_FEW = 4
_LOGIT_TOLERANCE = 0.05  # Of the spread of the logits
_LEAST_COSINE = 0.95
_LEAST_BYTES_FOR_BF16 = 2**14  # Below this the casts cost more than they save
_MAKES = 64  # The last ones probed are remembered
_by_make: dict[Hashable, Shortcuts] = {}


@dataclass(frozen=True)
class Shortcuts:
    channels_last: bool = False
    bf16: bool = False
    error: float = 0.0  # The largest change to a logit that the probe saw
    frozen: Frozen | None = None

    def exact(self) -> Shortcuts:
        """Those that change no more than the order of a sum."""
        return Shortcuts(self.channels_last, frozen=self.frozen)

    @contextmanager
    def applied(self, device: torch.device) -> Iterator[None]:
        with ExitStack() as stack:
            if self.bf16:
                stack.enter_context(
                    torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
                )
                if device.type == "cpu":  # Its fused attention is slower in bf16 than in float32
                    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if self.frozen or self.channels_last:
                stack.enter_context(self.frozen or ChannelsLast())
            yield


class Shortened(nn.Module):
    """`predictor`, always run with `shortcuts`."""

    def __init__(self, predictor: Predictor, shortcuts: Shortcuts) -> None:
        super().__init__()
        self.predictor, self.shortcuts = predictor, shortcuts

    def forward(self, x: Tensor) -> Any:
        with self.shortcuts.applied(x.device):
            return self.predictor(x)


def chunk_rows(footprint: Footprint, device: torch.device) -> int:
    """How many independent inputs to run at once."""
    if device.type == "cpu":  # The largest activation stays in the last-level cache
        return max(4, min(12 * 2**20 // footprint.largest, 2**29 // footprint.total))
    return max(4, total_memory(device) // 16 // footprint.total)


def input_gradient(
    predictor: Predictor, x: Tensor, loss: Callable[[Tensor], Tensor], shortcuts: Shortcuts
) -> tuple[Tensor, Tensor]:
    """The logits at `x` and the gradient of the summed loss. No weight's gradient is computed."""
    x = x.detach().requires_grad_()
    with shortcuts.applied(x.device):
        output = predictor(x.clone())
    logits = as_logits(output, len(x)).to(x.device)
    if not logits.requires_grad:
        return logits, torch.zeros_like(x)
    (gradient,) = torch.autograd.grad(loss(logits).sum(), x, materialize_grads=True)
    return logits.detach(), gradient


def probe_loss(logits: Tensor) -> Tensor:
    """A loss that can't saturate and needs no label: one fixed contrast of classes for each row."""
    rows = torch.arange(len(logits), device=logits.device)
    return logits[rows, rows % logits.shape[1]] - logits[rows, (rows + 1) % logits.shape[1]]


def choose_shortcuts(
    predictor: Predictor,
    x: Tensor,
    footprint: Footprint,
    bf16: bool = True,
    frozen: Frozen | None = None,
) -> Shortcuts:
    """The fastest shortcuts that keep the logits and the gradient's direction on `x`."""
    images = x.ndim == 4
    bf16 = bf16 and x.dtype == torch.float32 and has_bf16(x.device)
    bf16 = bf16 and footprint.total >= _LEAST_BYTES_FOR_BF16
    x = x if bf16 else x[:_FEW]  # The others are exact or else plainly wrong
    forms = [(frozen, True), (frozen.with_exact_start(), True), (frozen, False)] if frozen else []
    candidates = [
        Shortcuts(images, low, frozen=layers)
        for layers, low in [*forms, (None, True), (None, False)]
        if (bf16 or not low) and (images or low or layers)
    ]

    def run(shortcuts: Shortcuts) -> tuple[Tensor, Tensor]:
        with seeded(Seed(0)):
            logits, gradient = input_gradient(predictor, x, probe_loss, shortcuts)
        return logits - logits.mean(1, keepdim=True), gradient.flatten(1).float()

    exact = None
    for candidate in candidates:
        try:
            exact = exact or run(Shortcuts())
            logits, gradient = run(candidate)
        except Exception:  # The model's code doesn't allow this shortcut
            continue
        error = float((logits - exact[0]).abs().max())
        cosine = float(F.cosine_similarity(gradient, exact[1], eps=1e-30).mean())
        if error <= _LOGIT_TOLERANCE * float(exact[0].abs().max()) and cosine >= _LEAST_COSINE:
            return replace(candidate, error=error)
    return Shortcuts()


def shortcuts_by_make(model: nn.Module, like: Tensor, bf16: bool) -> Shortcuts:
    """For a defense, which gets a new copy of its model at every call. It is probed once, on
    noise, so that the answer doesn't depend on which batch came first."""
    # On a GPU Python sets the pace, and every shortcut adds to its work.
    if like.is_cuda or like.dtype != torch.float32:
        return Shortcuts()
    weights = [weight.detach().sum() for weight in model.parameters()]
    make = *map(type, model.modules()), float(sum(weights)), like.shape[1:], bf16
    if make not in _by_make:
        noise = torch.rand(4, *like.shape[1:], generator=Seed(0).generator()).to(like)
        with plain_autograd():
            _by_make[make] = choose_shortcuts(model, noise, footprint_of(model, noise), bf16)
        if len(_by_make) > _MAKES:
            del _by_make[next(iter(_by_make))]
    return _by_make[make]


def sampled_traits(model: Predictor, x: Tensor, footprint: Footprint) -> Traits:
    """The traits of a model, probed on no more of `x` than is sure to fit."""
    return traits_of(model, x[: min(chunk_rows(footprint, x.device), 256)])
