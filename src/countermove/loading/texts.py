"""Readers of options that are given as text. Nothing here imports torch."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

from countermove.errors import InputError
from countermove.fraction import read_fraction


def words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,;]+", text.strip(" ()[]")) if word]


def numbers(text: str, name: str) -> list[float]:
    """Numbers, fractions or percentages, with commas between them."""
    with suppress(ValueError, ZeroDivisionError):
        if (found := [*map(read_fraction, words(text))]) and all(map(isfinite, found)):
            return found
    raise InputError(f"{name} takes numbers, and {text!r} is not that.")


def number(text: str, name: str) -> float:
    if len(found := numbers(text, name)) > 1:
        raise InputError(f"{name} takes one number with a decimal point, not {text!r}.")
    return found[0]


def settings(pairs: Sequence[str] | None, name: str) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON or a fraction if it can be, and otherwise text."""
    found = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise InputError(f"{name} takes KEY=VALUE, not {pair!r}.")
        found[key.replace("-", "_")] = _value(text, name)
    return found


def _value(text: str, name: str) -> Any:
    spelt = {"true": "true", "false": "false", "none": "null"}.get(text.lower(), text)
    try:
        return json.loads(spelt)
    except ValueError:
        return number(text, name) if re.fullmatch(r"-?(\d*\.\d+|\d+\.|\d+/\d+)", text) else text


def share(text: str, name: str) -> float:
    if not 0 <= (found := number(text, name)) <= 1:
        raise InputError(f"{name} takes a share such as 0.4, or 40%. It got {text}.")
    return found


def as_command(words: Sequence[str]) -> str:
    """As typed, but without the home folder's name, since reports get sent around."""

    def quoted(word: str) -> str:
        home = f"{Path.home()}/"
        return (
            f"~/{shlex.quote(word.removeprefix(home))}"
            if word.startswith(home)
            else shlex.quote(word)
        )

    parts = (
        part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])
    )
    return " ".join(["countermove", *map(quoted, parts)])
