"""Inputs as PNG images."""

from io import BytesIO

from PIL import Image
from torch import Tensor


def is_image(x: Tensor) -> bool:
    """Whether one input can be drawn: a grey or a colour plane, with channels first or last."""
    return (
        x.ndim in (2, 3)
        and _channels_last(x).shape[2] in (1, 3, 4)
        and min(_channels_last(x).shape[:2]) > 1
    )


def png(x: Tensor, low: float = 0, high: float = 1) -> bytes:
    """One input, with `low` as black and `high` as white."""
    levels = (255 * (_channels_last(x).double() - low) / (high - low or 1)).round().clamp(0, 255)
    Image.fromarray(levels.byte().squeeze(2).numpy()).save(file := BytesIO(), "PNG")
    return file.getvalue()


def _channels_last(x: Tensor) -> Tensor:
    if x.ndim == 2:
        return x[:, :, None]
    return x.permute(1, 2, 0) if len(x) <= 4 else x
