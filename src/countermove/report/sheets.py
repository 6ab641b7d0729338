"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping
from typing import Any, TextIO


def as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_csv(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    # Quoted, or a spreadsheet that splits at semicolons would find a formula inside a name.
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for index, row in enumerate(rows):
        if not index:
            print(",".join(row), file=file)
        writer.writerow(map(as_text, row.values()))
