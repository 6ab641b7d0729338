"""Loading weights as training scripts save them. No pickled code is ever run."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.models.old_checkpoints import read_old_checkpoint

_DEPTH = 4  # Of dictionaries within a checkpoint
_WRAPPERS = "module", "_orig_mod"  # What DataParallel and torch.compile put into a name
# Inert values that scripts often save beside the weights.
_HARMLESS: list[Any] = [Namespace, np.dtype, *(type(np.dtype(code)) for code in "fdil")]
_SCALAR = np.float64(0).__reduce__()[0]
_HARMLESS += [(_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]


def load_weights[M: nn.Module](model: M, path: str | os.PathLike[str], key: str | None = None) -> M:
    """Fill `model` from a PyTorch, safetensors or .npz file. `key` picks one of several sets."""
    path, wanted = Path(path).expanduser(), model.state_dict()
    needed = {_bare(name): name for name in wanted}
    offers = dict(_offers(_read(path), needed))
    if key is not None:
        if key not in offers:
            raise InputError(f"{path} has no weights under {key!r}. It has: {', '.join(offers)}.")
        offers = {key: offers[key]}
    if not offers:
        raise InputError(
            f"{path} holds no weights. Save them with torch.save(model.state_dict(), file)."
        )
    faults = {place: _faults(weights, needed, wanted) for place, weights in offers.items()}
    fitting = [place for place in offers if not faults[place]]
    if not fitting:
        nearest = max(offers, key=lambda place: len(needed.keys() & offers[place]))
        raise InputError(f"{path} doesn't fit the model: {'; '.join(faults[nearest])}.")
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds several sets of weights that fit: {', '.join(fitting)}. Choose one, as "
            f"in --weights {path.name}:{fitting[0]} or key={fitting[0]!r}."
        )
    model.load_state_dict(
        wanted | {needed[name]: w for name, w in offers[fitting[0]].items() if name in needed}
    )
    return model


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        if path.suffix.lower() == ".npz":
            with np.load(path) as arrays:
                return {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not is_zipfile(path):
            return read_old_checkpoint(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which could run code and are never "
            "loaded. Save the weights alone: torch.save(model.state_dict(), file)."
        ) from error


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _offers(
    value: Any, needed: Mapping[str, str], place: tuple[str, ...] = ()
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each set of tensors in a checkpoint, with where it lies: under which keys and prefix."""
    if not isinstance(value, Mapping) or len(place) > _DEPTH:
        return
    weights = {_bare(str(name)): item for name, item in value.items() if isinstance(item, Tensor)}
    first = next(iter(needed), "")
    prefixes = [name.removesuffix(f".{first}") for name in weights if name.endswith(f".{first}")]
    if first in weights or (weights and not prefixes):
        yield ".".join(place) or "top", weights
    for prefix in prefixes if first not in weights else ():
        inside = {
            name[len(prefix) + 1 :]: w
            for name, w in weights.items()
            if name.startswith(f"{prefix}.")
        }
        yield ".".join((*place, prefix)), inside
    for name, item in value.items():
        yield from _offers(item, needed, (*place, str(name)))


def _faults(
    weights: dict[str, Tensor], needed: dict[str, str], wanted: Mapping[str, Any]
) -> list[str]:
    def matters(name: str) -> bool:
        return not name.endswith("num_batches_tracked")  # Old checkpoints lack this counter

    shapes = {
        name: getattr(wanted[full], "shape", None)
        for name, full in needed.items()
        if not nn.parameter.is_lazy(wanted[full])
    }
    kinds = {
        "missing": [name for name in needed if name not in weights and matters(name)],
        "left over": [name for name in weights if name not in needed and matters(name)],
        "of another shape": [
            n for n, w in weights.items() if matters(n) and shapes.get(n, w.shape) != w.shape
        ],
    }
    return [f"{len(names)} {kind}, such as {names[0]}" for kind, names in kinds.items() if names]
