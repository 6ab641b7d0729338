"""`countermove evaluate`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

from countermove.attacks import PRESETS
from countermove.errors import InputError
from countermove.loading.players import players
from countermove.loading.specs import find
from countermove.loading.texts import number, words
from countermove.progress import say
from countermove.referee.api import evaluate
from countermove.referee.result import Result
from countermove.report.pictures import is_image
from countermove.store.run import PAGE


def run(given: Any) -> Result:
    if given.png and given.out is None:
        raise InputError(
            "--png writes the attacked images into the run's folder, so it needs --out."
        )
    controlled, target = (
        _per_input(given.controlled, "--controlled"),
        _per_input(given.target, "--target"),
    )
    with players(given, given.test) as loaded:
        reader = loaded.reader
        attacks = _attacks(given.attacks)
        test = reader.labelled(given.test, "test", given.limit)
        if given.png and not is_image(test[0][0]):
            raise InputError("--png needs inputs that are images.")
        source = given.source and reader.labelled(given.source, "train")
        fresh = given.fresh and reader.labelled(given.fresh, "test")
        result = evaluate(
            loaded.model,
            loaded.defense,
            test=test,
            eps=given.eps,
            norm=given.norm,
            bounds=reader.bounds,
            source=source,
            game=given.game,
            fresh=fresh,
            batch_size=given.batch_size,
            order=given.order,
            controlled=controlled,
            target=target,
            until=given.until,
            sees=given.sees,
            time_limit=given.time_limit,
            attacks=attacks,
            trials=given.trials,
            seed=given.seed,
            device=reader.device,
            bf16=given.bf16,
            pixels=given.png,
            out=given.out,
            class_names=reader.names,
            command=_command(),
            progress=not given.quiet,
        )
        if given.png:
            result.save_images(given.out / "images")
        if given.out is not None:
            say(f"The report is {given.out / PAGE}.")
    return result


def _attacks(given: list[str] | None) -> Any:
    names = [
        name
        for text in given or ["standard"]
        for name in ([text] if ":" in text and "," not in text else words(text))
    ]
    if len(names) == 1 and names[0].lower() in PRESETS:
        return names[0]
    return [find(name) if ":" in name else name for name in names]


def _per_input(text: str | None, name: str) -> Any:
    """One number, or an .npy file with one for each input."""
    if text is None or not text.lower().endswith(".npy"):
        return text and number(text, name)
    try:
        return np.load(Path(text).expanduser())
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{name}: {text} is not a NumPy array: {error}") from error


def _command() -> str:
    """As typed, but without the home folder's name, since reports get sent around."""

    def quoted(word: str) -> str:
        home = f"{Path.home()}/"
        return (
            f"~/{shlex.quote(word.removeprefix(home))}"
            if word.startswith(home)
            else shlex.quote(word)
        )

    parts = (
        part
        for word in sys.argv[1:]
        for part in (word.split("=", 1) if word.startswith("--") else [word])
    )
    return " ".join(["countermove", *map(quoted, parts)])
