"""Inputs and labels as people hold them, turned into tensors or refused with the reason."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from countermove.errors import InputError
from countermove.runtime.predictor import Labelled
from countermove.threat import Bounds

_ROUNDING = 1e-5  # Of the valid range: so far outside it is no error


def as_tensor(value: Any, name: str) -> Tensor:
    """Numbers in any container, as a tensor on the CPU. It may share the caller's memory."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
            return torch.stack(list(value)).detach().cpu()
        array = np.asarray(value)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except TypeError, ValueError, RuntimeError:
        raise InputError(
            f"{name} must be numbers, in rows of one shape. This {type(value).__name__} is not."
        ) from None


def read_inputs(value: Any, name: str, bounds: Bounds) -> Tensor:
    """A float batch. Integer images from 0 to 255 are scaled to [0, 1] if that is the range."""
    if isinstance(value, Dataset | DataLoader):
        value = _columns(value, name)[0]
    x = as_tensor(value, name)
    if not x.numel():
        raise InputError(f"{name} holds no inputs.")
    if x.ndim < 2 or x.is_complex():
        raise InputError(
            f"{name} must be real numbers with one row an input, but is {x.dtype} of shape "
            f"{tuple(x.shape)}. For a single input x, pass x[None]."
        )
    if not x.is_floating_point():
        x = x.float() / (255 if is_pixels(x, float(x.float().max()), bounds) else 1)
    if not all(end.isfinite() for end in x.aminmax()):
        row = int((~x.isfinite()).flatten(1).any(1).nonzero()[0])
        raise InputError(f"{name} holds NaN or infinity, first in row {row}. Drop or fill those.")
    return x


def is_pixels(x: Tensor, peak: float, bounds: Bounds) -> bool:
    """Whether inputs like `x`, whose largest value is `peak`, are to be divided by 255."""
    return not x.is_floating_point() and bounds == (0, 1) and x.ndim > 2 and 1 < peak <= 255


def read_labels(value: Any, name: str, count: int) -> Tensor:
    """Class indices, from indices in a row or a column, or from one-hot rows."""
    y = as_tensor(value, name).double()
    if y.ndim == 2 and y.shape[1] > 1:
        if not (((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all()):
            raise InputError(f"{name} has {y.shape[1]} columns, but its rows aren't one-hot.")
        y = y.argmax(1)
    if y.numel() != count or y.ndim > 2:
        raise InputError(f"There are {count} inputs, but {name} has shape {tuple(y.shape)}.")
    if not (y.isfinite() & (y == y.round())).all():
        raise InputError(f"{name} must be whole numbers: the classes, counted from 0.")
    return y.flatten().long()


def read_labelled(data: Any, name: str, bounds: Bounds) -> Labelled:
    """From a pair (x, y), a mapping with those keys, a `Dataset` or a `DataLoader`."""
    if isinstance(data, Dataset | DataLoader):
        data = _columns(data, name)
    elif isinstance(data, Mapping):
        data = [data[key] for key in "xy" if key in data]
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(f"{name} needs inputs and labels: (x, y), a Dataset or a DataLoader.")
    x = read_inputs(data[0], f"{name} x", bounds)
    return x, read_labels(data[1], f"{name} y", len(x))


def check_classes(y: Tensor, name: str, classes: int) -> None:
    low, high = int(y.min()), int(y.max())
    if low < 0 or high >= classes:
        hint = " If they count from 1, pass y - 1." if low >= 1 and high == classes else ""
        raise InputError(
            f"{name} runs from {low} to {high}, but the model's {classes} classes are 0 to "
            f"{classes - 1}.{hint}"
        )


def within_bounds(x: Tensor, name: str, bounds: Bounds) -> Tensor:
    """`x` with rounding errors clipped. Anything further outside `bounds` is refused."""
    if bounds is None:
        return x
    (low, high), (least, most) = bounds, map(float, x.aminmax())
    if low <= least and most <= high:
        return x
    slack = max(_ROUNDING, torch.finfo(x.dtype).eps) * (high - low)
    if low - slack <= least and most <= high + slack:
        return x.clamp(low, high)
    if least >= 0 and 16 < most <= 255 and x.ndim > 2:
        fix = "If those are pixels from 0 to 255, pass x / 255"
    else:
        fix = (
            "It looks normalised. Pass the raw inputs, and put the normalisation in the model, "
            "with cm.models.Normalised(net, mean, std) or --mean and --std"
        )
    raise InputError(
        f"{name} runs from {least:.4g} to {most:.4g}, outside bounds=({low:g}, {high:g}). {fix}. "
        "Or set bounds to the true range, or to None, and give eps in those units."
    )


def _columns(data: Dataset[Any] | DataLoader[Any], name: str) -> list[Tensor]:
    """Every item of a data set, as one tensor for each of its fields."""
    if isinstance(data, DataLoader):
        if isinstance(data.sampler, RandomSampler) or data.drop_last:
            # Every input counts, and results come back in the data set's order.
            chosen = None if isinstance(data.sampler, RandomSampler) else data.sampler
            sampler = None if isinstance(data.dataset, IterableDataset) else chosen
            data = DataLoader(data.dataset, 256, sampler=sampler, collate_fn=data.collate_fn)
        parts = [[as_tensor(field, name) for field in _fields(batch)] for batch in data]
    else:
        items = DataLoader(data, batch_size=None, collate_fn=_fields)
        parts = [[as_tensor(field, name)[None] for field in item] for item in items]
    if not parts:
        raise InputError(f"{name} holds no inputs.")
    if len({part[0].shape[1:] for part in parts}) > 1:
        raise InputError(f"The inputs in {name} differ in shape. Resize them to one.")
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def _fields(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    return list(item) if isinstance(item, tuple | list) else [item]
