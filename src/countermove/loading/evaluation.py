"""From the options of `countermove evaluate` to the keywords of `cm.evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np

from countermove.attacks import PRESETS
from countermove.errors import InputError
from countermove.loading.reader import Reader
from countermove.loading.specs import find
from countermove.loading.texts import number, words
from countermove.protocols import Defense
from countermove.referee.api import evaluate
from countermove.referee.result import Result
from countermove.report.pictures import is_image

Keywords = dict[str, Any]

_AS_GIVEN = "eps norm game batch_size order until sees time_limit trials seed bf16"


def keywords_of(given: Any) -> Keywords:
    """Those that need neither code nor data."""
    return {name: getattr(given, name) for name in _AS_GIVEN.split()} | {
        "controlled": _per_input(given.controlled, "--controlled"),
        "target": _per_input(given.target, "--target"),
        "pixels": given.png,
    }


def read_data(given: Any, reader: Reader) -> Keywords:
    test = reader.labelled(given.test, "test", given.limit)
    if given.png and not is_image(test[0][0]):
        raise InputError("--png needs inputs that are images.")
    return {
        "test": test,
        "source": given.source and reader.labelled(given.source, "train"),
        "fresh": given.fresh and reader.labelled(given.fresh, "test"),
        "bounds": reader.bounds,
        "class_names": reader.names,
    }


def attack_names(given: Any) -> list[str]:
    return [
        name
        for text in given.attacks or ["standard"]
        for name in ([text] if ":" in text and "," not in text else words(text))
    ]


def attacks_of(given: Any) -> Any:
    names = attack_names(given)
    if len(names) == 1 and names[0].lower() in PRESETS:
        return names[0]
    return [find(name) if ":" in name else name for name in names]


def play(model: Any, defense: Defense | None, out: Path | None, keywords: Keywords) -> Result:
    """Evaluate under the caller's progress display, and save the images if they were asked for."""
    result = evaluate(model, defense, out=out, progress=False, **keywords)
    if keywords["pixels"] and out is not None:
        result.save_images(out / "images")
    return result


def _per_input(text: str | None, name: str) -> Any:
    """One number, or an .npy file with one for each input."""
    if text is None or not text.lower().endswith(".npy"):
        return text and number(text, name)
    try:
        return np.load(Path(text).expanduser())
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{name}: {text} is not a NumPy array: {error}") from error
