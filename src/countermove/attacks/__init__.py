"""The attacks, one file a method. Each is a settings object, and a function of a `View`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from countermove.attacks.apgd import APGD
from countermove.attacks.auto import Auto
from countermove.attacks.base import Attack
from countermove.attacks.bilevel import Bilevel
from countermove.attacks.dia import DIA
from countermove.attacks.fpam import FPAM
from countermove.attacks.gmsa import GMSAAvg, GMSAMin
from countermove.attacks.jfpam import JFPAM
from countermove.attacks.pgd import PGD, Transfer
from countermove.attacks.pooled import Pooled
from countermove.attacks.square import Square
from countermove.attacks.view import View
from countermove.errors import InputError

__all__ = [
    "APGD",
    "DIA",
    "FPAM",
    "JFPAM",
    "METHODS",
    "PGD",
    "PRESETS",
    "Attack",
    "AttackFunction",
    "Auto",
    "Bilevel",
    "GMSAAvg",
    "GMSAMin",
    "Pooled",
    "Square",
    "Transfer",
    "View",
    "resolve",
]

AttackFunction = Callable[[View], Tensor]

_KINDS: list[type[Attack]] = [
    Auto,
    PGD,
    APGD,
    Square,
    Transfer,
    FPAM,
    JFPAM,
    GMSAAvg,
    GMSAMin,
    Pooled,
    Bilevel,
    DIA,
]
METHODS: dict[str, Attack] = {kind.method: kind() for kind in _KINDS} | {
    "apgd-ce": APGD(loss="ce"),
    "apgd-t": APGD(loss="targeted-dlr"),
}

PRESETS = {
    "quick": Auto(steps=30, rounds=5, patience=2, targets=2, queries=0),
    "standard": Auto(),
    "thorough": Auto(steps=200, rounds=50, patience=6, queries=5000, tranche=1),
}


def resolve(method: str | AttackFunction, **settings: Any) -> AttackFunction:
    """The attack that a name, settings object or function stands for, with `settings` changed."""
    if isinstance(method, str):
        name = method.strip().lower().replace("_", "-").replace("j-fpam", "jfpam")
        if name not in METHODS:
            raise InputError(f"There is no attack {method!r}. Choose from: {', '.join(METHODS)}.")
        method = METHODS[name]
    if isinstance(method, Attack):
        return type(method)(**dict(method) | settings)
    if isinstance(method, type) or not callable(method):
        raise InputError(
            f"{method!r} is not an attack. Give a name, an object such as cm.attacks.Pooled(), "
            "or a function of one cm.attacks.View."
        )
    if settings:
        raise InputError(f"Your own attack takes no settings from here, but got {list(settings)}.")
    return method
