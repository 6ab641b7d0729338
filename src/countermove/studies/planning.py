"""Checking every cell of a study before any runs, and naming each by what decides its result."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import nn

from countermove.errors import InputError
from countermove.loading.code import Code, afresh, code_of, file_of
from countermove.loading.evaluation import (
    Keywords,
    attack_names,
    attacks_of,
    keywords_of,
    read_data,
)
from countermove.loading.players import defense_of, players
from countermove.loading.specs import checkpoint
from countermove.loading.texts import settings, share
from countermove.progress import silent, track
from countermove.referee.api import scope
from countermove.referee.game import set_up
from countermove.referee.lineup import line_up, name_of
from countermove.referee.options import Options, read_threat
from countermove.runtime.device import Device
from countermove.settings import Settings
from countermove.store.fingerprint import fingerprint
from countermove.studies.cell import Cell, digest, specs_of
from countermove.studies.file import Study
from countermove.studies.inputs import lay_out
from countermove.studies.options import CellOptions

_VERSION = version("countermove")
_ROLES = "test", "source", "fresh"
_MODEL = {"model", "weights", "model_set", "mean", "std"}
_STAGE = _MODEL | {*_ROLES, "limit", "classes", "size", "label", "bounds", "png"}
_CAST = {"defense", "set_", "attacks", "files"}


@dataclass(frozen=True)
class _Part:
    """A model with its data, or a defense with its attacks."""

    player: Any
    keywords: Keywords
    key: str
    code: list[Code]
    digests: dict[Path, str]


def plan_cells(
    study: Study, device: Device, is_done: Callable[[str], bool], inputs: Path | None
) -> list[Cell]:
    """The cells in the file's order. Data that is still needed is laid out in `inputs`, if given.

    Cells that share a model and data are taken together, so one such set is in memory at a time.
    """
    groups, casts, cells = defaultdict(list), {}, {}
    for options in study.cells:
        groups[_of(options, _STAGE)].append(options)
    for group in track(list(groups.values()), "Checking"):
        with afresh(study.folder, [group[0].model]):
            with _naming(group[0], study):
                stage, prints = _stage(group[0], device)
            data = {role: Path(inputs or "", f"{key}.safetensors") for role, key in prints.items()}
            checked = set()
            for options in group:
                with _naming(options, study), silent():
                    if (key := _of(options, _CAST)) not in casts:
                        casts[key] = _cast(options, study.folder)
                    cells[options] = cell = _cell(options, stage, casts[key], data, study.folder)
                    game = options.model_copy(update={"seed": 0})
                    if game not in checked and not is_done(cell.name):
                        _check_game(cell, stage, casts[key], device)
                        checked.add(game)
        for role in data if checked and inputs else ():
            lay_out(stage.keywords[role], data[role])
    return [cells[options] for options in study.cells]


def _of(options: CellOptions, names: set[str]) -> tuple[Any, ...]:
    return tuple(getattr(options, name) for name in sorted(names))


@contextmanager
def _naming(options: CellOptions, study: Study) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cell = f" The cell: {study.label(options)}." * (len(study.cells) > 1)
        raise InputError(f"{study.path.name}: {error}{cell}") from error


def _stage(options: CellOptions, device: Device) -> tuple[_Part, dict[str, str]]:
    """The model and the data, and each data set's fingerprint."""
    alone = {"defense": None, "set_": None, "device": device, "quiet": True}
    given = SimpleNamespace(**dict(options) | alone)
    with players(given, options.test) as loaded:
        model, code, data = loaded.model, code_of(options.model), read_data(given, loaded.reader)
    weights = [_located(checkpoint(options.weights)[0])] if options.weights else []
    digests = {path: digest(path) for path in (*code.files, *weights)}
    prints = {role: fingerprint(data[role]) for role in _ROLES if data[role]}
    key = (
        code.name,
        sorted(settings(options.model_set, "model_set").items()),
        [digests[file] for file in code.files],
        model.state_dict() if isinstance(model, nn.Module) else None,
        *(options.mean, options.std, prints, data["bounds"], data["class_names"]),
    )
    return _Part(model, data, fingerprint(key), [code], digests), prints


def _cast(options: CellOptions, home: Path) -> _Part:
    specs = [options.defense, *attack_names(options)]
    with afresh(home, specs_of(options)):
        defense, attacks, code = defense_of(options), attacks_of(options), [*map(code_of, specs)]
    extra = [_located(place) for place in options.files or ()]
    if absent := [path for path in extra if not path.exists()]:
        raise InputError(f"There is no file or folder {absent[0]}.")
    digests = {path: digest(path) for path in (*(f for c in code for f in c.files), *extra)}
    chosen: object = code[0].name, sorted(settings(options.set_, "set").items())
    if defense is None or (isinstance(defense, Settings) and ":" not in str(options.defense)):
        chosen = repr(defense)  # However it was spelt, and with its defaults
    key = fingerprint((chosen, [each.name for each in code[1:]], list(digests.values())))
    return _Part(defense, {"attacks": attacks}, key, code, digests)


def _cell(
    options: CellOptions, stage: _Part, cast: _Part, data: dict[str, Path], home: Path
) -> Cell:
    keywords = keywords_of(options)
    keywords |= {name: value for name, value in stage.keywords.items() if name not in _ROLES}
    share(options.fail_under or "0", "fail_under")
    rules = _rules(keywords)
    plain = rules.model_dump(), read_threat(options.eps, rules).eps
    key = _VERSION, stage.key, cast.key, plain, keywords["controlled"], keywords["target"]
    label = re.sub(r"[^a-z0-9]+", "-", name_of(cast.player).lower()) if cast.player else "none"
    code = stage.code + cast.code
    return Cell(
        f"{label.strip('-')[:40] or 'defense'}-{fingerprint(key)[:16]}",
        *(options, keywords, data, home, stage.digests | cast.digests, _places(options)),
        mentioned=[path for each in code for path in each.mentioned],
        roots=[root for each in code for root in each.roots],
    )


def _places(options: CellOptions) -> dict[str, tuple[Path, str]]:
    places = {
        spec: (file, f":{spec.rpartition(':')[2]}")
        for spec in specs_of(options)
        if spec and (file := file_of(spec))
    }
    if options.weights:
        name = checkpoint(options.weights)[0]
        places[options.weights] = _located(name), options.weights.removeprefix(name)
    return places


def _located(place: str) -> Path:
    """From the working folder. A link keeps its own name, which says what kind of file it is."""
    path = Path(place).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _rules(keywords: Keywords) -> Options:
    return Options(**{name: keywords[name] for name in keywords if name in Options.model_fields})


def _check_game(cell: Cell, stage: _Part, cast: _Part, device: Device) -> None:
    """All that `cm.evaluate` refuses before its first attack."""
    given, rules = cell.keywords | stage.keywords, _rules(cell.keywords)
    names = "test", "eps", "source", "fresh", "controlled", "target"
    with scope(rules, False):
        arguments = {name: given[name] for name in names}
        game = set_up(stage.player, cast.player, device=device, options=rules, **arguments)
        line_up(cast.keywords["attacks"], game)
