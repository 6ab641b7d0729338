"""The keywords of `evaluate`, `attack` and `predict`, checked before any work starts."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt

from countermove.errors import InputError
from countermove.fraction import read_fraction
from countermove.protocols import GameName, Order
from countermove.settings import Settings
from countermove.threat import Bounds, Norm, Threat


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class Options(Settings):
    norm: Annotated[Norm, BeforeValidator(_lower)] = "linf"
    bounds: Bounds = (0.0, 1.0)
    game: Annotated[GameName | None, BeforeValidator(_lower)] = None
    batch_size: PositiveInt | None = None
    order: Annotated[Order, BeforeValidator(_lower)] = 0
    trials: PositiveInt = 3
    seed: NonNegativeInt | None = 0
    bf16: bool = True
    pixels: bool = False
    until: PositiveInt | None = None
    sees: Annotated[Literal["batch", "own"], BeforeValidator(_lower)] = "batch"
    time_limit: PositiveFloat | None = None
    class_names: Sequence[str] | None = None
    command: str | None = None


def read_threat(eps: Any, options: Options) -> Threat:
    try:
        budget = read_fraction(eps) if isinstance(eps, str) else float(eps)
    except TypeError, ValueError, ZeroDivisionError, OverflowError:
        raise InputError(f"eps={eps!r} is not a number, or a fraction such as '8/255'.") from None
    if not 0 <= budget < float("inf"):
        raise InputError(f"eps={eps!r} must be finite, and 0 or more.")
    if options.bounds is not None:
        low, high = options.bounds
        if low >= high:
            raise InputError(f"bounds={options.bounds} must be (low, high) with low < high.")
        if options.norm == "linf" and budget > high - low:
            raise InputError(
                f"eps={budget:g} is more than the whole range, {high - low:g}. For pixel levels "
                f"write eps='{budget:g}/255'; for no limit, eps={high - low:g}."
            )
    return Threat(budget, options.norm, options.bounds)
