"""How every command ends on bad input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from countermove.errors import InputError


@contextmanager
def refusing() -> Iterator[None]:
    """Bad input ends a command with its reason and status 2."""
    try:
        yield
    except InputError as error:
        print("Error:", "".join(s if s.isprintable() else " " for s in str(error)), file=sys.stderr)
        raise typer.Exit(2) from None
