"""`countermove study`. It imports its work late, so --help is instant."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from countermove.cli import options as o
from countermove.cli.options import OUTPUT, WHERE, option
from countermove.cli.refusal import refusing
from countermove.errors import InputError


def study_command(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE.toml", help="Its keys are evaluate's options, and a list makes an axis."
        ),
    ],
    out: Annotated[
        Path | None,
        option(OUTPUT, "FOLDER", "Where results go. Only cells that it lacks are run."),
    ] = None,
    dry_run: Annotated[
        bool, option(OUTPUT, None, "Check the file, list its cells, and stop.", "--dry-run")
    ] = False,
    device: Annotated[
        o.Text,
        option(WHERE, "NAME", "Default: the file's, or the GPU if there is one.", "--device"),
    ] = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Run a grid of evaluations, and sum it up in summary.csv and summary.html."""
    with refusing(), redirect_stdout(sys.stderr):  # The user's code may print
        if out is None and not dry_run:
            raise InputError("Say where the results go with --out FOLDER, or try --dry-run.")
        from countermove import studies
        from countermove.studies.folder import PAGE, SHEET

        if out is None or dry_run:
            studied = studies.plan(file, out, device=None if ray else device)
        else:
            studied = studies.run(
                file, out, device=device, workers=workers, ray=ray or False, progress=not quiet
            )
    if as_json:
        print(json.dumps(studied.rows))
    else:
        Console().print(studied)
    if out is None or dry_run:
        return
    failed = [outcome for outcome in studied.outcomes if outcome.status == "failed"]
    short = [outcome for outcome in studied.outcomes if outcome.falls_short]
    notes = [f"The summary is {out / SHEET} and {out / PAGE}."] * (not quiet)
    if failed:
        first = out / failed[0].folder / "error.txt"
        notes += [f"{len(failed)} of {len(studied.outcomes)} cells failed. The first: {first}"]
    if short:
        notes += [f"Robust accuracy is under fail_under in {len(short)} of the cells."]
    for note in notes:
        print(note, file=sys.stderr)
    raise typer.Exit(1 if failed or short else 0)
