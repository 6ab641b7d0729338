"""`countermove predict`."""

import json
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from countermove.errors import InputError
from countermove.loading.players import players
from countermove.progress import say
from countermove.referee.api import answers
from countermove.referee.options import Options
from countermove.report.sheets import write_csv
from countermove.store.files import writing

Row = dict[str, Any]


def run(given: Any, stdout: TextIO) -> None:
    out: Path | None = given.out
    if out is not None and (out.is_dir() or (out.exists() and not given.overwrite)):
        raise InputError(f"{out} exists. Choose another --out, or replace a file with --overwrite.")
    with writing(out) if out else nullcontext() as file:  # Opened first, to fail before the work
        rows = _predict(given)
        if file is not None:
            with TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
                write_csv(rows(), text)
    if given.json:
        _write_json(rows(), stdout)
    elif out is None:
        write_csv(rows(), stdout)


def _predict(given: Any) -> Callable[[], Iterator[Row]]:
    with players(given, given.data) as loaded:
        reader = loaded.reader
        # The source comes first, since its columns are those that the model was trained on.
        source = given.source and reader.labelled(given.source, "train")
        inputs, names = reader.unlabelled(given.data)
        options = Options(
            bounds=reader.bounds,
            game=given.game,
            batch_size=given.batch_size,
            order=given.order,
            seed=given.seed,
            class_names=reader.names,
        )
        found = answers(
            reader.model, loaded.defense, inputs, source, options, reader.device, not given.quiet
        )
        say(f"Predicted {len(names)} inputs.")

    def rows() -> Iterator[Row]:
        for name, label, confidence in zip(
            names, found.labels.clamp(min=-1).tolist(), found.confidence.tolist(), strict=True
        ):
            row = {
                "name": name,
                "label": label,
                "confidence": round(confidence, 6) if label >= 0 else None,
            }
            yield row | (
                {"class": reader.names[label] if label >= 0 else None} if reader.names else {}
            )

    return rows


def _write_json(rows: Iterator[Row], file: TextIO) -> None:
    for index, row in enumerate(rows):
        file.write((",\n" if index else "[\n") + json.dumps(row))
    file.write("\n]\n")
