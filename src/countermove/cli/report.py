"""`countermove report`."""

import json
import os
from pathlib import Path
from typing import Any

from rich.console import Console

from countermove.errors import InputError
from countermove.referee.result import load_result
from countermove.report.page import SIGNATURE, page
from countermove.report.tables import comparison, mismatch, plain
from countermove.store.files import write_whole
from countermove.store.run import PAGE, SUMMARY


def run(given: Any) -> None:
    if given.json + given.markdown + given.latex > 1:
        raise InputError("Choose one of --json, --markdown and --latex.")
    paths = (path.parent if path.name in (SUMMARY, PAGE) else path for path in given.folders)
    folders = list(dict.fromkeys(path.resolve() for path in paths))
    # Named from where their paths part, so that the page doesn't tell where they were kept.
    root = os.path.commonpath([folder.parent for folder in folders])
    results = {str(folder.relative_to(root)): load_result(folder) for folder in folders}
    first, alone = next(iter(results.values())), len(results) == 1
    out: Path = given.out or (folders[0] / PAGE if alone else Path("comparison.html"))
    if out.is_dir() or (out.exists() and SIGNATURE.encode() not in out.read_bytes()[:300]):
        raise InputError(f"{out} exists, and is not a countermove report. Choose another --out.")
    write_whole(out, (first.to_html() if alone else page(results)).encode(errors="replace"))

    table, notes = (
        comparison(results),
        Console(stderr=True, markup=False, highlight=False, soft_wrap=True),
    )
    if given.json:
        records = {name: result.model_dump(mode="json") for name, result in results.items()}
        print(first.model_dump_json() if alone else json.dumps(records))
    elif given.markdown:
        print(first.to_markdown() if alone else table.markdown())
    elif given.latex:
        print(first.to_latex() if alone else table.latex())
    else:
        Console().print(first if alone else table)
    if warning := mismatch(results.values()):
        notes.print(warning)
    notes.print(plain(f"The report is {out}."))
