"""What `evaluate` and `predict` both set up from their options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from countermove.data.images import Framing
from countermove.errors import InputError
from countermove.loading.reader import SHEETS, Reader, read_class_names
from countermove.loading.specs import load_defense, load_model
from countermove.loading.texts import numbers, settings
from countermove.progress import showing
from countermove.protocols import Defense
from countermove.referee.model import private_model
from countermove.runtime.device import choose_device
from countermove.threat import Bounds


@dataclass(frozen=True)
class Players:
    model: Any
    defense: Defense | None
    reader: Reader


@contextmanager
def players(given: Any, data: str, seed: int = 0) -> Iterator[Players]:
    """`given` holds the command's options, and `data` names its main data set."""
    bounds, device = _bounds(given.bounds, data), choose_device(given.device)
    names = read_class_names(given.classes)
    with showing(not given.quiet), TemporaryDirectory() as scratch:
        defense = defense_of(given)
        model, framing = model_of(given, seed)
        if given.size is not None:
            size = _size(given.size)
            framing = replace(framing, size=size) if framing else Framing(size)
        private = private_model(model, device)
        yield Players(
            model,
            defense,
            Reader(private, device, bounds, framing, given.label, names, Path(scratch)),
        )


def model_of(given: Any, seed: int = 0) -> tuple[Any, Framing | None]:
    keywords = settings(given.model_set, "--model-set")
    return load_model(given.model, given.weights, keywords, given.mean, given.std, seed)


def defense_of(given: Any) -> Defense | None:
    return load_defense(given.defense, settings(given.set_, "--set"))


def _bounds(text: str | None, data: str) -> Bounds:
    if text is None:
        return None if Path(data).suffix.lower() in SHEETS else (0, 1)
    if text.strip().lower() == "none":
        return None
    if len(ends := numbers(text, "--bounds")) != 2 or ends[0] >= ends[1]:
        raise InputError(f"--bounds takes LOW,HIGH with LOW < HIGH, or none. It got {text!r}.")
    return ends[0], ends[1]


def _size(text: str) -> tuple[int, int]:
    if not (
        match := re.fullmatch(r"([1-9]\d{0,3})(?:[xX×,]([1-9]\d{0,3}))?", text.replace(" ", ""))
    ):
        raise InputError(f"--size takes N or HEIGHTxWIDTH, each from 1 to 9999, not {text!r}.")
    return int(match[1]), int(match[2] or match[1])
