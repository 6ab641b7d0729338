"""How accurate is a model that adapts to its test data, when an attacker writes that data?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from countermove.errors import InputError, RuleError

if TYPE_CHECKING:
    from countermove import attacks, data, defenses, gaussian, models, papers, studies
    from countermove.referee.api import attack, evaluate, predict
    from countermove.referee.result import Result, load_result
    from countermove.referee.stream import Stream
    from countermove.runtime.predictor import Abstention, Rejecting
    from countermove.training.api import train

__all__ = [
    "Abstention",
    "InputError",
    "Rejecting",
    "Result",
    "RuleError",
    "Stream",
    "attack",
    "attacks",
    "data",
    "defenses",
    "evaluate",
    "gaussian",
    "load_result",
    "models",
    "papers",
    "predict",
    "studies",
    "train",
]

_HOMES = {
    **dict.fromkeys(["attack", "evaluate", "predict"], "countermove.referee.api"),
    **dict.fromkeys(["Result", "load_result"], "countermove.referee.result"),
    **dict.fromkeys(["Abstention", "Rejecting"], "countermove.runtime.predictor"),
    "train": "countermove.training.api",
    "Stream": "countermove.referee.stream",
}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command answers --help without importing torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in __all__:
        return import_module(f"countermove.{name}")
    raise AttributeError(f"module 'countermove' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
