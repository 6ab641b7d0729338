"""Which attacks an evaluation runs, and under what names."""

import reprlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from countermove.attacks import (
    DIA,
    JFPAM,
    PRESETS,
    Attack,
    AttackFunction,
    Auto,
    Bilevel,
    Transfer,
    resolve,
)
from countermove.defenses import SelfAdapting
from countermove.errors import InputError
from countermove.protocols import OffersObjective, OffersUpdates
from countermove.referee.game import Game
from countermove.referee.minimax import CLEAN_U
from countermove.referee.scoring import COMBINED, RESCUE, UNCHANGED
from countermove.settings import Settings


def line_up(
    attacks: str | AttackFunction | Sequence[str | AttackFunction], game: Game
) -> tuple[dict[str, AttackFunction], Auto]:
    """The attacks by name, and the default attack at the effort asked for."""
    on_batches = game.name != "minimax" and not game.defender.independent
    chosen: list[AttackFunction]
    if isinstance(attacks, str) and (preset := PRESETS.get(attacks.strip().lower())):
        chosen = [Transfer(), preset] if on_batches else [preset]
    else:
        listed = attacks if isinstance(attacks, list | tuple) else [attacks]
        chosen = [resolve(attack) for attack in listed]  # type: ignore[arg-type]
        if not chosen:
            raise InputError(f"attacks is empty. Name some, or one of: {', '.join(PRESETS)}.")
        if on_batches and not any(getattr(attack, "adaptive", True) for attack in chosen):
            chosen.append(PRESETS["quick"])  # Rule 5: a transfer figure is never the headline

    named: dict[str, AttackFunction] = {}
    for attack in chosen:
        check_playable(attack, game)
        name, number = name_of(attack), 1
        while name in {*named, UNCHANGED, COMBINED, RESCUE, CLEAN_U}:
            number += 1
            name = f"{name_of(attack)}-{number}"
        named[name] = attack
    default = next((attack for attack in chosen if isinstance(attack, Auto)), PRESETS["standard"])
    return named, default.model_copy(update={"surrogate": None})


def check_playable(attack: AttackFunction, game: Game) -> None:
    if isinstance(attack, JFPAM) and not isinstance(game.defender.defense, OffersObjective):
        raise InputError(
            "J-FPAM needs a defense that offers its objective through a `learner` method, as DANN "
            "and Tent do. For any other use 'auto', 'pooled' or 'fpam'."
        )
    if isinstance(attack, Bilevel) and not isinstance(game.defender.defense, OffersUpdates):
        raise InputError(
            "The bilevel attack needs a defense that offers its updates through an `unrolled` "
            "method, as Tent and DENT do. For any other use 'auto'."
        )
    if isinstance(attack, DIA) and game.owned.all():
        raise InputError("DIA poisons a share of each batch: pass controlled=, such as 0.2.")


def name_of(function: Any) -> str:
    if isinstance(function, Attack):
        return function.name
    inner = getattr(function, "func", function)  # Through functools.partial
    return str(getattr(inner, "__name__", type(inner).__name__))


def describe(function: Any) -> str:
    """A name with its settings, as Python where that is possible."""
    if isinstance(function, SelfAdapting):
        return f"SelfAdapting({describe(function.make)})"
    if isinstance(function, partial):
        settings = (f"{name}={reprlib.repr(value)}" for name, value in function.keywords.items())
        return f"{name_of(function)}({', '.join(settings)})"
    return repr(function) if isinstance(function, Settings) else name_of(function)
