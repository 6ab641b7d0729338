"""Calling someone else's classifier, and reading what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from countermove.errors import InputError

Predictor = Callable[[Tensor], Any]  # From a batch to its logits, in any form `as_logits` reads
Labelled = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Abstention:
    """What a predictor returns in place of logits, to reject some of its inputs."""

    logits: Tensor
    reject: Tensor  # One value an input: a boolean, or a score that is positive to reject

    def __post_init__(self) -> None:
        if not isinstance(self.logits, Tensor) or not isinstance(self.reject, Tensor):
            raise InputError("Abstention takes two tensors: the logits, and which rows to reject.")
        if self.reject.shape not in (self.logits.shape[:1], (*self.logits.shape[:1], 1)):
            raise InputError(
                f"Abstention needs one value for each input, and got shape "
                f"{tuple(self.reject.shape)} beside logits of shape {tuple(self.logits.shape)}."
            )

    @property
    def doubt(self) -> Tensor:
        """A score for each row, positive where it is rejected."""
        reject = self.reject.flatten()
        if reject.is_floating_point():
            return reject.float().nan_to_num(0)
        return torch.where(reject > 0, 1.0, -1.0)


class Rejecting(nn.Module):
    """`predictor`, rejecting the inputs for which `rule(predictor, x)` is true or positive.

    With the rule kept apart, the referee can put it on the static model too, as the control.
    """

    def __init__(self, predictor: Predictor, rule: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.predictor, self.rule = predictor, rule

    def forward(self, x: Tensor) -> Abstention:
        return Abstention(logits_of(self.predictor, x), self.rule(self.predictor, x))


def dtype_of(model: nn.Module) -> torch.dtype | None:
    """The precision of the model's weights, if it has any."""
    tensors = chain(model.parameters(), model.buffers())
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)


def as_logits(output: Any, rows: int) -> Tensor:
    """The scores in a model's output: rows by classes, in float32 or better."""
    scores = scores_in(output)
    if rows == 1 and scores.ndim == 1:  # The model squeezed its output
        scores = scores[None]
    if len(scores) != rows or not _is_table(scores):
        raise InputError(
            f"For {rows} inputs the output has shape {tuple(scores.shape)} and type "
            f"{scores.dtype}. It must be float scores of shape ({rows}, classes), with two or "
            "more classes; for one binary logit z, return torch.cat([0 * z, z], 1)."
        )
    scores = scores.flatten(1).to(torch.promote_types(scores.dtype, torch.float32))
    # Probabilities flatten every loss. Their logarithm keeps each prediction as it is.
    is_softmax = (scores >= 0).all() & ((scores.sum(1) - 1).abs() < 0.01).all()
    if not scores.is_cuda and not is_softmax:  # On a GPU, asking would stall it
        return scores
    return torch.where(is_softmax, scores.clamp(min=1e-37).log(), scores)


def logits_of(predictor: Predictor, x: Tensor) -> Tensor:
    """Call a predictor on a copy of `x`, which it is free to write to."""
    return as_logits(predictor(x.clone()), len(x)).to(x.device)


def table_of(predictor: Predictor, x: Tensor) -> Tensor:
    """The logits, with the doubt as one more column if the predictor abstains."""
    return as_table(predictor(x.clone()), x)


def as_table(output: Any, x: Tensor) -> Tensor:
    logits = as_logits(output, len(x)).to(x.device)
    if isinstance(output, Abstention):
        return torch.cat([logits, output.doubt.to(logits)[:, None]], 1)
    return logits


def labels_of(logits: Tensor) -> Tensor:
    """The predicted classes, and -1 where a row holds NaN."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), -1)


def _is_table(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_floating_point()
        and value.ndim >= 2
        and value.shape[1] == value.shape[1:].numel() >= 2
    )


def scores_in(output: Any) -> Tensor:
    """The one tensor in a model's output that can be its scores."""
    if isinstance(output, tuple | list) and len(output) == 1:
        return scores_in(output[0])
    if isinstance(output, Tensor | np.ndarray):
        return torch.atleast_1d(torch.as_tensor(output))  # type: ignore[no-any-return]
    if isinstance(output, Mapping):
        named, parts = output.get("logits"), list(output.values())
    else:
        named = getattr(output, "logits", None)
        parts = list(output) if isinstance(output, tuple | list) else []
    tables: list[Tensor] = [named] if isinstance(named, Tensor) else [*filter(_is_table, parts)]
    if len(tables) != 1:
        raise InputError(
            f"The output is a {type(output).__name__} with {len(tables)} tensors that could be "
            "the logits. Return the logits alone, or name them 'logits'."
        )
    return tables[0]
