"""`countermove reproduce`. It imports its work late, so --help is instant."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from countermove.cli import options as o
from countermove.cli.options import GAME, OUTPUT, option
from countermove.cli.refusal import refusing
from countermove.errors import InputError


def reproduce_command(
    names: Annotated[
        o.Texts, typer.Argument(metavar="NAME", help="Names from --list, or all.")
    ] = None,
    scale: Annotated[
        str,
        option(
            GAME,
            "smoke|laptop|paper",
            "smoke takes seconds and no download; laptop shrinks the networks; paper doesn't.",
        ),
    ] = "laptop",
    seed: Annotated[int, option(GAME, "N", "For data, training, attacks and scoring.", min=0)] = 0,
    device: o.Device = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    out: Annotated[
        Path | None,
        option(OUTPUT, "FOLDER", "Where results go. The same command resumes a killed run."),
    ] = None,
    list_: Annotated[bool, option(OUTPUT, None, "Show the names, and stop.", "--list")] = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Run the papers' experiments. Each writes NAME.csv, and a plot or a table."""
    with refusing():
        if list_:
            _list(as_json)
        elif names and out:
            place = {"device": device, "workers": workers, "ray": ray or False}
            _run(names, out, as_json, scale=scale, seed=seed, progress=not quiet, **place)
        else:
            raise InputError(
                "Say what to run, and where: countermove reproduce NAME --out FOLDER. "
                "--list shows the names."
            )


def _list(as_json: bool) -> None:
    from countermove.papers import reproductions
    from countermove.report.tables import Table

    found = reproductions().values()
    if as_json:
        print(json.dumps([{"name": one.name, "about": one.about} for one in found]))
    else:
        Console().print(Table(["Name", "Shows"], [[one.name, one.about] for one in found], 2))


def _run(names: list[str], out: Path, as_json: bool, **keywords: Any) -> None:
    from rich.markdown import Markdown

    from countermove.papers import reproduce

    with redirect_stdout(sys.stderr):  # Ray passes on what its workers print
        done = reproduce(names, out, **keywords)
    if as_json:
        print(json.dumps({name: asdict(one) for name, one in done.items()}, default=str))
        return
    for name, one in done.items():
        print(f"{name}: {', '.join(map(str, one.files))}")
        for path in one.files:
            if path.suffix == ".md":
                Console().print(Markdown(path.read_text("utf-8", errors="replace")))
