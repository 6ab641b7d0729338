"""The options that commands share. Nothing here imports torch."""

import re
from itertools import pairwise
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

MODEL, DATA, GAME, OUTPUT = "Model and defense", "Data", "Game", "Output"
WHERE = "Where it runs"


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

Workers = Annotated[
    int | None,
    option(WHERE, "N", "Processes that share the device. With --ray, tasks that share a GPU."),
]
Ray = Annotated[
    Text,
    option(WHERE, "[ADDRESS]", "Run on the Ray cluster at HOST:PORT, or else on a new local one."),
]


class TakesRay(TyperCommand):
    """Typer has no option whose value may be left out, so a bare --ray is given one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_bare(word: str, following: str) -> bool:
            return word == "--ray" and not re.fullmatch(r"auto|local|[^-].*:\d+", following)

        pairs = pairwise([*args, ""])
        return super().parse_args(ctx, ["--ray=local" if is_bare(*p) else p[0] for p in pairs])
