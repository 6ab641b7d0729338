"""Finding the reproductions, with no list to keep."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from countermove.papers.reproduction import Reproduction


def reproductions() -> dict[str, Reproduction[Any]]:
    """Each `Reproduction` at the top of a module of this package, alone or in a list."""
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for value in vars(import_module(f"{__package__}.{module.name}")).values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Reproduction):
                    found[item.name] = item
    return {name: found[name] for name in sorted(found, key=_in_counting_order)}


def _in_counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(4), name)
