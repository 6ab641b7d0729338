"""From a study file to the options of each cell."""

import json
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from countermove.errors import InputError
from countermove.studies.options import FIELDS, CellOptions

MOST_CELLS, MOST_BYTES = 100_000, 2**20
GRID = "grid"

_TABLES = "set", "model_set"  # KEY=VALUE pairs
_REPEATED = "attacks", "files", *_TABLES
_ROWS = "mean", "std", "bounds", "classes"  # Values with commas between them
_ON_THE_COMMAND = "out", "json", "quiet", "workers", "ray", "dry_run"

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Study:
    path: Path
    cells: list[CellOptions]

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def device(self) -> str | None:
        return self.cells[0].device

    @cached_property
    def keys(self) -> list[str]:
        """Those that any cell sets."""
        used = {key for cell in self.cells for key in cell.given()}
        return [key for key in FIELDS if key in used]

    @cached_property
    def axes(self) -> list[str]:
        """The keys in which cells differ."""
        given = [cell.given() for cell in self.cells]
        return [key for key in self.keys if len({each.get(key) for each in given}) > 1]

    def label(self, cell: CellOptions) -> str:
        return labelled(cell, self.axes) or "the only cell"


def labelled(cell: CellOptions, keys: Iterable[str]) -> str:
    texts = cell.texts()
    return ", ".join(f"{key} {texts[key]}" for key in keys if key in texts)


def read_study(path: Path) -> Study:
    shared = _parsed(path)
    try:
        grids = shared.pop(GRID, [{}])
        if not (grids and isinstance(grids, list) and all(isinstance(g, dict) for g in grids)):
            raise InputError(f"{GRID} takes tables, each under a line [[{GRID}]].")
        every = [_axes(shared) | _axes(grid) for grid in grids]
        if (count := sum(prod(map(len, axes.values())) for axes in every)) > MOST_CELLS:
            raise InputError(f"It has {count:,} cells, and a study may have {MOST_CELLS:,}.")
        cells = list(dict.fromkeys(cell for axes in every for cell in _cells(axes)))
        if len({cell.device for cell in cells}) > 1:
            raise InputError("A study has one device. Run it once for each, with --device.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Study(path.parent.resolve() / path.name, cells)


def _parsed(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError("it is over 1 MiB")
        text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if text is None:
            raise ValueError("it is not text")
        return tomllib.loads(str(text).removeprefix("\ufeff"))
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path} nests its lists or tables too deeply.") from None
    except ValueError as error:
        hint = 'Text and fractions go in quotes, as in eps = "8/255".'
        raise InputError(f"{path} is not a study in TOML: {error}. {hint}") from None


def _axes(table: dict[str, Any]) -> Axes:
    """Each key's values, in the form that the command takes."""
    axes: Axes = {}
    for spelt, value in table.items():
        if (key := _known(spelt)) in axes:
            raise InputError(f"{spelt} is given twice.")
        axes[key] = [one for each in _choices(key, value) for one in _values(key, each)]
        if not axes[key]:
            raise InputError(f"{spelt} has an empty list, so there would be no cell.")
    return axes


def _known(spelt: str) -> str:
    if (key := spelt.strip("-").lower().replace("-", "_")) in FIELDS:
        return key
    if key in _ON_THE_COMMAND:
        raise InputError(f"{spelt} belongs on the command line, as --{key.replace('_', '-')}.")
    near = get_close_matches(key, [*FIELDS, GRID], n=1) or [k for k in FIELDS if key.startswith(k)]
    hint = f"Did you mean {near[0]}?" if near else f"The keys: {', '.join(FIELDS)}."
    raise InputError(f"There is no key {spelt!r}. {hint}")


def _choices(key: str, value: Any) -> list[Any]:
    """A list is an axis, except where it can only be meant as one value."""
    if not isinstance(value, list) or key == "files":
        return [value]
    if key == "classes":
        whole = all(isinstance(v, str | int) and not _is_row_or_file(str(v)) for v in value)
    else:
        whole = key in _ROWS and all(isinstance(v, int | float) for v in value)
    return [value] if whole and value else value


def _is_row_or_file(text: str) -> bool:
    return "," in text or text.lower().endswith(".txt")


def _values(key: str, value: Any) -> Iterator[Any]:
    if key in _TABLES and isinstance(value, dict):
        pairs = [
            [_pair(name, each) for each in (given if isinstance(given, list) else [given])]
            for name, given in value.items()
        ]
        if prod(map(len, pairs)) > MOST_CELLS:
            raise InputError(f"{key} alone makes over {MOST_CELLS:,} cells.")
        yield from (chosen or None for chosen in product(*pairs))
    elif value == "none" and FIELDS[key].default is None and key not in ("bounds", "defense"):
        yield None
    elif key in _REPEATED:
        yield tuple(value) if isinstance(value, list) else (value,)
    elif key in _ROWS and isinstance(value, list):
        yield ",".join(map(str, value))
    elif isinstance(value, bool) and FIELDS[key].annotation is not bool:
        raise InputError(f"{key} can't be {str(value).lower()}.")
    else:
        yield value


def _pair(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _cells(axes: Axes) -> Iterator[CellOptions]:
    if missing := [key for key, field in FIELDS.items() if field.is_required() and key not in axes]:
        raise InputError(f"Every cell needs {' and '.join(missing)}.")
    for values in product(*axes.values()):
        yield CellOptions(**dict(zip(axes, values, strict=True)))
