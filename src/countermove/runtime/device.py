"""Where work runs, and what that hardware can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from countermove.errors import InputError

Device = str | torch.device | None


def choose_device(wanted: Device) -> torch.device:
    """The device asked for, or else the GPU if there is one."""
    if wanted is None:
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=wanted).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device={wanted!r} can't be used here: {error}") from None


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    return psutil.virtual_memory().total


def require_memory(device: torch.device, row_bytes: int, rows: int) -> None:
    """Refuse a batch that must be held whole and can't be."""
    total = total_memory(device)
    if row_bytes * rows > total:
        raise InputError(
            f"A batch of {rows} inputs needs about {row_bytes * rows / 2**30:.0f} GiB, and "
            f"{device} has {total / 2**30:.0f}. Splitting it would change the game, so set "
            f"batch_size to what the defense will really see, at most {total // row_bytes}."
        )


@contextmanager
def plain_autograd() -> Iterator[None]:
    """Gradients on and autocast off, whatever scope the caller is in."""
    # Not torch.autocast(enabled=False): while any such scope is open, those inside it keep their
    # cached casts of the weights, so training under autocast would never see its own updates.
    casting = {kind: torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")}
    try:
        for kind in casting:
            torch.set_autocast_enabled(kind, False)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for kind, enabled in casting.items():
            torch.set_autocast_enabled(kind, enabled)
