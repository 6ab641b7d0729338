"""A predictor that abstains, as the attacker handles it: its doubt is one more column of logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from countermove.runtime.predictor import Abstention, Predictor, as_table

_SIGNS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
_JOINS = {"or": torch.maximum, "and": torch.minimum}


class _Comparisons(TorchFunctionMode):
    """Remembers by how much each comparison held, since a boolean has no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.scores: dict[int, tuple[Tensor, Tensor]] = {}  # Holds the mask, to keep its id

    def score(self, mask: Any) -> Tensor | None:
        return self.scores[id(mask)][1] if id(mask) in self.scores else None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor) and output.dtype == torch.bool and output.ndim == 1:
            name = getattr(func, "__name__", "").strip("_").removeprefix("logical_")
            parts = [score for arg in args if (score := self.score(arg)) is not None]
            if name in _SIGNS and len(args) == 2 and args[0].is_floating_point():
                self.scores[id(output)] = output, _SIGNS[name] * (args[0] - args[1])
            elif name in _JOINS and len(parts) == 2:
                self.scores[id(output)] = output, _JOINS[name](*parts)
            elif name in ("invert", "not") and parts:
                self.scores[id(output)] = output, -parts[0]
        return output


def with_doubt(predictor: Predictor) -> Predictor:
    """Where the predictor rejects by a threshold, the doubt is the distance from it."""

    def tabled(x: Tensor) -> Tensor:
        with _Comparisons() as seen:
            output = predictor(x)
        if isinstance(output, Abstention) and (score := seen.score(output.reject)) is not None:
            size = score.float().abs() + 1e-12
            output = Abstention(output.logits, torch.where(output.reject, size, -size))
        return as_table(output, x)

    return tabled
