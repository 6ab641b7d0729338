"""From the names of classes, on folders or in a label column, to the model's class numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from countermove.errors import InputError

_FIX = "Give --classes: all of the model's class names in its own order, with commas or in a file."


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def class_names(found: Collection[str], classes: int, where: str) -> list[str] | None:
    """The model's class names, if `found` settles them. `None` if they are its class numbers."""
    if all(map(_is_number, found)):
        return None
    names = sorted({_plain(name): name for name in sorted(found)}.values())
    if len(names) != classes:
        raise InputError(
            f"{where} names {len(names)} classes ({', '.join(names[:12])}), and the model has "
            f"{classes}, so which is which is not known. {_FIX}"
        )
    if names != sorted(names, key=_plain):
        raise InputError(f"The order of the classes in {where} depends on letter case. {_FIX}")
    return names


def class_numbers(labels: Sequence[str], names: Sequence[str] | None, where: str) -> list[int]:
    numbers = {_plain(name): index for index, name in enumerate(names or ())}
    if len(numbers) < len(names or ()):
        # ImageNet has two classes called "crane", so this only matters for a name in use.
        for index, name in enumerate(names or ()):
            if numbers.get(_plain(name)) != index:
                numbers.pop(_plain(name), None)
    found = {}
    for label in set(labels):
        if _plain(label) in numbers:
            found[label] = numbers[_plain(label)]
        elif _is_number(label):
            found[label] = int(float(label.replace(",", ".")))
        else:
            raise InputError(
                f"{where} has the class {label!r}, which is not once among the class names. {_FIX}"
            )
    return [found[label] for label in labels]


def _is_number(name: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}([.,]0*)?", name.strip()) is not None
