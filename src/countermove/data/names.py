"""Data sets as a command line names them: mnist, cifar10:train, cifar10-c:fog:5."""

import re

from countermove.data.colour_digits import mnist_m
from countermove.data.corruptions import CORRUPTIONS, cifar10_fog, cifar10c
from countermove.data.sets import CLASS_NAMES, NAMED, Split
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled

_FORMS = *NAMED, "mnist-m", "cifar10-c:CORRUPTION:SEVERITY", "cifar10-fog:SEVERITY"
_SPLITS: dict[str, Split] = {"train": "train", "test": "test"}


def load_named(spec: str, role: Split) -> tuple[Labelled, list[str]]:
    """The data and its class names, if it has any. `role` is the split unless `spec` names one."""
    words = _squeezed(spec).split(":")
    split = _SPLITS[words.pop()] if words[-1] in _SPLITS else None
    match words:
        case [name] if name in NAMED:
            return NAMED[name](split or role), CLASS_NAMES.get(name, [])
        case ["mnistm"]:
            return mnist_m(split or role), []
        case ["cifar10c", kind, *rest]:
            corruption = {_squeezed(name): name for name in CORRUPTIONS}.get(kind, kind)
            data = cifar10c(corruption, _severity(rest, spec, role, split), split)
        case ["cifar10fog", *rest]:
            data = cifar10_fog(_severity(rest, spec, role, split), split)
        case _:
            raise InputError(
                f"There is no file or folder {spec}, and it is none of the data sets: "
                f"{', '.join(_FORMS)}."
            )
    return data, CLASS_NAMES["cifar10"]


def _squeezed(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


def _severity(words: list[str], spec: str, role: Split, split: Split | None) -> int | None:
    if role == "train" and split is None:
        raise InputError(
            f"{spec} is made of test images. To train on 80% of them write {spec}:train, and "
            f"test on {spec}:test."
        )
    if len(words) > 1 or not re.fullmatch("[1-5]|all", word := words[0] if words else "all"):
        raise InputError(f"The severity in {spec} must be 1 to 5, or all.")
    return None if word == "all" else int(word)
