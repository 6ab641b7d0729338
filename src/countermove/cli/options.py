"""The options that commands share, and their readers. Nothing here imports torch."""

import json
import re
from contextlib import suppress
from math import isfinite
from typing import Annotated, Any

from typer import Option

from countermove.errors import InputError
from countermove.fraction import read_fraction

MODEL, DATA, GAME, OUTPUT = "Model and defense", "Data", "Game", "Output"


def option(panel: str, metavar: str | None, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)


Text = str | None
Texts = list[str] | None

Model = Annotated[
    str,
    option(
        MODEL,
        "SPEC",
        "FILE.py:NAME, module:NAME or a timm name. NAME is a model, or a function that makes one.",
    ),
]
Weights = Annotated[
    Text,
    option(
        MODEL,
        "FILE",
        "A PyTorch checkpoint, .safetensors or .npz. FILE:KEY picks one of several sets in it.",
    ),
]
ModelSet = Annotated[
    Texts,
    option(MODEL, "KEY=VALUE", "A keyword for the function that makes the model. Repeatable."),
]
Mean = Annotated[
    Text, option(MODEL, "A,B,C", "Subtracted inside the model: one value, or one a channel.")
]
Std = Annotated[Text, option(MODEL, "A,B,C", "Divided by inside the model.")]
Defense = Annotated[
    Text,
    option(
        MODEL,
        "SPEC",
        "none, batchnorm, medbn, tent, eata, sar, cotta, dent, memo, rmc, tldr, dann, retrain, "
        "FILE.py:NAME or module:NAME.",
    ),
]
Set = Annotated[
    Texts,
    option(MODEL, "KEY=VALUE", "A setting of the defense, such as lr=0.01. Repeatable.", "--set"),
]

Source = Annotated[Text, option(DATA, "DATA", "Labelled data that the defense may use.")]
Classes = Annotated[
    Text,
    option(
        DATA, "A,B,...|FILE", "The model's class names in its own order, or a file with one a line."
    ),
]
Size = Annotated[Text, option(DATA, "N|HxW", "Scale and centre-crop image files to this size.")]
Label = Annotated[
    Text, option(DATA, "COLUMN", "A CSV's label column, by name or by number from 1.")
]
Bounds = Annotated[
    Text, option(DATA, "LOW,HIGH|none", "The valid range. Default: 0,1, or none for a CSV.")
]

Until = Annotated[int | None, option(GAME, "N", "Poisoning stops after this many batches.")]
Sees = Annotated[
    str, option(GAME, "batch|own", "What a poisoning attacker sees: all inputs, or only its own.")
]
TimeLimit = Annotated[float | None, option(GAME, "SECONDS", "Cut the attacks short after this.")]
BatchSize = Annotated[
    int | None,
    option(
        GAME,
        "N",
        "Inputs that the defense sees at once. Default: its published size, or else all.",
    ),
]
Order = Annotated[str, option(GAME, "N|given", "The public seed that deals inputs into batches.")]
Device = Annotated[Text, option(GAME, "NAME", "Default: the GPU if there is one.", "--device")]

Json = Annotated[bool, option(OUTPUT, None, "Print only JSON on standard output.", "--json")]
Quiet = Annotated[bool, option(OUTPUT, None, "Show no progress.", "--quiet")]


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


def settings(pairs: Texts, name: str) -> dict[str, Any]:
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
