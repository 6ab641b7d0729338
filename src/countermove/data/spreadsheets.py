"""CSV files with one row an input, as spreadsheets and people write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from charset_normalizer import from_path
from torch import Tensor

from countermove.errors import InputError

LABEL_COLUMNS = "label", "labels", "y", "class", "target"
NAME_COLUMNS = "name", "id", "file", "filename", "index", "unnamed: 0", ""
_MOST_BYTES = 2**30
_HEAD = 200  # Rows in which the separator and the header are looked for

Line = tuple[int, list[str]]  # Its number in the file, and its cells


@dataclass(frozen=True)
class Sheet:
    x: Tensor
    columns: list[str]  # The names of the features, in lower case
    labels: list[str] | None
    names: list[str] | None


def read_sheet(path: Path, label: str | None) -> Sheet:
    """`label` is the label column's name, or its number from 1. Else the usual names are tried."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over 1 GiB. Save it as an .npz file with x and y.")
    text = str(from_path(path).best() or "").removeprefix("\ufeff")
    labels = LABEL_COLUMNS if label is None or label.isdecimal() else [label.strip().lower()]
    try:
        separator = max("\t;|,", key=lambda sign: _width(list(islice(_lines(text, sign), _HEAD))))
        header, lines = _split(list(_lines(text, separator)), labels, path)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    cells = list(zip(*(row for _, row in lines), strict=True))
    filled = [index for index, column in enumerate(cells) if any(column) or header[index]]
    labelled = _label_column(header, label, path)
    named = [index for index in filled if header[index] in NAME_COLUMNS and index != labelled]
    features = [index for index in filled if index != labelled and index not in named]
    if not features:
        raise InputError(f"{path} has no columns of features.")
    if labelled is not None and "" in cells[labelled]:
        raise InputError(f"{path}, line {lines[cells[labelled].index('')][0]}, has no label.")
    return Sheet(
        _numbers(lines, header, features, path),
        [header[index] for index in features],
        None if labelled is None else list(cells[labelled]),
        list(cells[min(named, key=lambda i: NAME_COLUMNS.index(header[i]))]) if named else None,
    )


def _lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _width(lines: list[Line]) -> int:
    """How well a separator fits: the most rows that it cuts into equally many cells."""
    return max(Counter(len(cells) for _, cells in lines if len(cells) > 1).values(), default=0)


def _as_names(cells: list[str]) -> list[str]:
    return [cell.lower().lstrip("# ") for cell in cells]  # numpy.savetxt puts # before a header


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+−]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?", cell) is not None


def _split(lines: list[Line], labels: Sequence[str], path: Path) -> tuple[list[str], list[Line]]:
    """The header and the rows of data. Titles above the header are dropped."""
    head = [_as_names(cells) for _, cells in lines[:_HEAD]]
    width = Counter(map(len, reversed(head))).most_common(1)[0][0] if head else 0
    full = [
        i for i, cells in enumerate(head) if len(cells) >= width - 1 and all(cells[1 : width - 1])
    ]
    full = [i for i in full if sum(map(bool, head[i])) >= min(width, 2)]
    top = next((i for i in full if set(labels) & set(head[i])), full[0] if full else 0)
    header = head[top] if head else []
    # A header that counts from 0 is what pandas writes for columns with no names.
    counting = header == [str(index) for index in range(width)]
    if set(labels) & set(header) or counting or 2 * sum(map(_is_number, header)) < len(header):
        rows = [line for line in lines[top + 1 :] if counting or _as_names(line[1]) != header]
    else:
        header = [f"column {index + 1}" for index in range(width)]
        rows = [line for i, line in enumerate(lines) if i >= top or sum(map(bool, line[1])) > 1]
    for number, cells in rows:
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise InputError(f"{path}, line {number}, has {len(cells)} cells, not {len(header)}.")
        cells[:] = (cells + [""] * len(header))[: len(header)]
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    return header, rows


def _label_column(header: list[str], label: str | None, path: Path) -> int | None:
    wanted = LABEL_COLUMNS if label is None else [label.strip().lower()]
    found = [index for index, name in enumerate(header) if name in wanted]
    if len(found) > 1:  # Beside a better name, y is a coordinate
        found = [index for index in found if header[index] != "y"] or found
    if label is not None and not found and label.isdecimal() and 0 < int(label) <= len(header):
        return int(label) - 1
    if len(found) > 1:
        names = " and ".join(header[index] for index in found)
        raise InputError(f"In {path}, {names} could each be the label. Choose with --label.")
    if label is not None and not found:
        raise InputError(f"{path} has no column {label!r}. It has: {', '.join(header[:20])}.")
    return found[0] if found else None


def _numbers(lines: list[Line], header: list[str], columns: list[int], path: Path) -> Tensor:
    cells = [row[index].replace("−", "-") for _, row in lines for index in columns]

    def refusal(place: int, reason: str) -> InputError:
        line, column = lines[place // len(columns)][0], header[columns[place % len(columns)]]
        return InputError(f"{path}, line {line}, column {column!r}: {cells[place]!r} {reason}.")

    if commas := [place for place, cell in enumerate(cells) if "," in cell and _is_number(cell)]:
        thousands = all(re.fullmatch(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+", cells[at]) for at in commas)
        if thousands or any("." in cell for cell in cells):
            raise refusal(commas[0], "is ambiguous. Save numbers with no thousands separator")
        cells = [cell.replace(",", ".") for cell in cells]
    values = np.empty(len(cells))
    for place, cell in enumerate(cells):
        try:
            values[place] = float(cell)
        except ValueError:
            raise refusal(
                place, "is not a number. Fill it in, or remove the row or column"
            ) from None
    if not (finite := np.isfinite(values)).all():
        raise refusal(int(finite.argmin()), "is not a finite number. Fill it in, or remove the row")
    return torch.from_numpy(values).view(len(lines), len(columns))
