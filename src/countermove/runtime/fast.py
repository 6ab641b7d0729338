"""The fast path, for attacks and training alike: channels-last, bf16, frozen layers and chunks.

Each shortcut changes the arithmetic a little, so a probe admits it model by model.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from countermove.runtime.device import has_bf16, total_memory
from countermove.runtime.frozen import Frozen
from countermove.runtime.layout import ChannelsLast
from countermove.runtime.predictor import Predictor, logits_of
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.traits import Footprint, Traits, traits_of

PROBE_ROWS = 16
_LOGIT_TOLERANCE = 0.05  # Of the spread of the logits
_LEAST_COSINE = 0.95
_LEAST_BYTES_FOR_BF16 = 2**14  # Below this the casts cost more than they save


@dataclass(frozen=True)
class Shortcuts:
    channels_last: bool = False
    bf16: bool = False
    error: float = 0.0  # The largest change to a logit that the probe saw
    frozen: Frozen | None = None

    def exact(self) -> "Shortcuts":
        """Those that change no more than the order of a sum."""
        return Shortcuts(self.channels_last, frozen=self.frozen)

    @contextmanager
    def applied(self, device: torch.device) -> Iterator[None]:
        with ExitStack() as stack:
            if self.bf16:
                stack.enter_context(
                    torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
                )
            if self.channels_last:
                stack.enter_context(ChannelsLast())
            if self.frozen:
                stack.enter_context(self.frozen)
            yield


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
        logits = logits_of(predictor, x)
    if not logits.requires_grad:
        return logits, torch.zeros_like(x)
    (gradient,) = torch.autograd.grad(loss(logits).sum(), x, materialize_grads=True)
    return logits.detach(), gradient


def probe_loss(logits: Tensor) -> Tensor:
    """A loss that can't saturate and needs no label: one fixed contrast of classes for each row."""
    rows = torch.arange(len(logits), device=logits.device)
    return logits[rows, rows % logits.shape[1]] - logits[rows, (rows + 1) % logits.shape[1]]


def choose_shortcuts(
    predictor: Predictor, x: Tensor, footprint: Footprint, bf16: bool = True
) -> Shortcuts:
    """The fastest shortcuts that keep the logits and the gradient's direction on `x`."""
    images = x.ndim == 4
    bf16 = bf16 and x.dtype == torch.float32 and has_bf16(x.device)
    bf16 = bf16 and footprint.total >= _LEAST_BYTES_FOR_BF16
    candidates = [Shortcuts(images, bf16=True)] * bf16 + [Shortcuts(channels_last=True)] * images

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
            return Shortcuts(candidate.channels_last, candidate.bf16, error)
    return Shortcuts()


def sampled_traits(model: Predictor, x: Tensor, footprint: Footprint) -> Traits:
    """The traits of a model, probed on no more of `x` than is sure to fit."""
    return traits_of(model, x[: min(chunk_rows(footprint, x.device), 256)])
