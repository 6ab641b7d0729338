"""The `countermove` command. Each subcommand imports its work late, so --help is instant."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer
from rich.console import Console

from countermove.cli import options as o
from countermove.cli.data import data_app
from countermove.cli.options import DATA, GAME, OUTPUT, Text, Texts, option
from countermove.cli.refusal import refusing
from countermove.cli.reproduce import reproduce_command
from countermove.cli.study import study_command
from countermove.cli.train import train_command
from countermove.errors import InputError
from countermove.loading.texts import share

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """How accurate is a model that adapts to its test data, when an attacker writes that data?"""


@app.command("demo")
def demo_command(
    seed: Annotated[int, typer.Option(min=0, help="For training, attacks and scoring.")] = 0,
    out: Annotated[
        Path | None, option(OUTPUT, "FOLDER", "Save the result and its report here.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Train a digit classifier, defend it with DANN and attack both. Works offline."""
    from countermove.cli.demo import run, show

    with refusing():
        result = run(seed, out)
    if json:
        print(result.model_dump_json())
    else:
        show(result)


@app.command("evaluate")
def evaluate_command(
    model: o.Model,
    test: Annotated[
        str,
        option(
            DATA,
            "DATA",
            "digits, mnist or cifar10; an .npz with x and y; a folder with a subfolder for each "
            "class; or a CSV with a label column.",
        ),
    ],
    eps: Annotated[str, option(GAME, "NUMBER", "The attacker's budget, such as 8/255 or 0.3.")],
    weights: o.Weights = None,
    model_set: o.ModelSet = None,
    mean: o.Mean = None,
    std: o.Std = None,
    defense: o.Defense = None,
    set_: o.Set = None,
    source: o.Source = None,
    fresh: Annotated[
        Text, option(DATA, "DATA", "What the minimax game attacks. Default: half of --test.")
    ] = None,
    limit: Annotated[
        int | None, option(DATA, "N", "Use only this many test inputs.", min=1)
    ] = None,
    classes: o.Classes = None,
    size: o.Size = None,
    label: o.Label = None,
    bounds: o.Bounds = None,
    norm: Annotated[str, option(GAME, "linf|l2", "The norm of the budget.")] = "linf",
    game: Annotated[
        Text,
        option(
            GAME,
            "NAME",
            "maximin, online or minimax. Default: online for a defense with state, else maximin.",
        ),
    ] = None,
    batch_size: o.BatchSize = None,
    order: o.Order = "0",
    controlled: Annotated[
        Text,
        option(
            GAME, "SHARE|FILE", "Poisoning: the attacker's share of each batch, or an .npy mask."
        ),
    ] = None,
    target: Annotated[
        Text,
        option(GAME, "N|FILE", "The class that the attacker wants, or an .npy with one an input."),
    ] = None,
    until: o.Until = None,
    sees: o.Sees = "batch",
    time_limit: o.TimeLimit = None,
    attacks: Annotated[
        Texts,
        option(
            GAME,
            "A,B,...",
            "quick, standard (the default) or thorough; or methods by name or as FILE.py:NAME.",
        ),
    ] = None,
    trials: Annotated[int, option(GAME, "N", "Scoring runs of the defense.")] = 3,
    seed: Annotated[int, option(GAME, "N", "For attacks and scoring.")] = 0,
    device: o.Device = None,
    bf16: Annotated[
        bool, option(GAME, None, "Let attacks use bf16 where it changes next to nothing.")
    ] = True,
    out: Annotated[
        Path | None,
        option(
            OUTPUT,
            "FOLDER",
            "Save the result and its report here. The same command resumes a killed run.",
        ),
    ] = None,
    png: Annotated[
        bool,
        option(
            OUTPUT, None, "Attack in 8-bit pixels, and save the images in FOLDER/images.", "--png"
        ),
    ] = False,
    fail_under: Annotated[
        Text,
        option(
            OUTPUT, "SHARE", "Exit with status 1 if robust accuracy is below this, as 0.4 or 40%."
        ),
    ] = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Attack a model and its defense, and report the accuracy that is left."""
    given = SimpleNamespace(**locals())
    with refusing(), redirect_stdout(sys.stderr):  # The user's code may print
        least = 0 if fail_under is None else share(fail_under, "--fail-under")
        from countermove.cli.evaluate import run

        result = run(given)
    if json:
        print(result.model_dump_json())
    else:
        Console().print(result)
    if result.robust_accuracy < least:
        print(
            f"Robust accuracy {result.robust_accuracy:.2%} is under {least:.2%}.", file=sys.stderr
        )
        raise typer.Exit(1)


@app.command("predict")
def predict_command(
    model: o.Model,
    data: Annotated[
        Text,
        typer.Argument(
            metavar="DATA",
            help="An image or a folder of them, an .npy or .npz, or a CSV of features.",
        ),
    ] = None,
    test: Annotated[
        Text, option(DATA, "DATA", "The same, as an option.", "--test", "--input")
    ] = None,
    weights: o.Weights = None,
    model_set: o.ModelSet = None,
    mean: o.Mean = None,
    std: o.Std = None,
    defense: o.Defense = None,
    set_: o.Set = None,
    source: o.Source = None,
    classes: o.Classes = None,
    size: o.Size = None,
    label: o.Label = None,
    bounds: o.Bounds = None,
    game: Annotated[
        Text, option(GAME, "NAME", "online passes state from batch to batch, and maximin doesn't.")
    ] = None,
    batch_size: o.BatchSize = None,
    order: o.Order = "0",
    seed: Annotated[
        int | None, option(GAME, "N", "Default: from the system, since a known seed is no secret.")
    ] = None,
    device: o.Device = None,
    out: Annotated[
        Path | None, option(OUTPUT, "FILE", "The CSV to write. Default: standard output.")
    ] = None,
    overwrite: Annotated[
        bool, option(OUTPUT, None, "Replace that file if it exists.", "--overwrite")
    ] = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Run a model and its defense, and write a CSV of names, labels and confidences."""
    given, stdout = SimpleNamespace(**locals() | {"data": data or test}), sys.stdout
    with refusing(), redirect_stdout(sys.stderr):
        if (data is None) == (test is None):
            raise InputError("Name the inputs once: countermove predict DATA --model ...")
        from countermove.cli.predict import run

        run(given, stdout)


@app.command("report")
def report_command(
    folders: Annotated[list[Path], typer.Argument(help="Saved results. Several are compared.")],
    out: Annotated[
        Path | None,
        option(
            OUTPUT, "FILE", "Default: the result's report.html, or comparison.html for several."
        ),
    ] = None,
    markdown: Annotated[
        bool, option(OUTPUT, None, "Print the table as Markdown.", "--markdown")
    ] = False,
    latex: Annotated[bool, option(OUTPUT, None, "Print the table as LaTeX.", "--latex")] = False,
    json: o.Json = False,
) -> None:
    """Write the HTML report of a saved result again, or compare several."""
    given = SimpleNamespace(**locals())
    from countermove.cli.report import run

    with refusing():
        run(given)


app.command("train")(train_command)
app.add_typer(data_app, name="data")
app.command("reproduce", cls=o.TakesRay)(reproduce_command)
app.command("study", cls=o.TakesRay)(study_command)
