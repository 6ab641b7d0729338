"""The inner attack of adversarial training: PGD on one minibatch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from countermove.ascent import FixedStep, Reading, ascend
from countermove.runtime.fast import Shortcuts, input_gradient
from countermove.runtime.frozen import Frozen
from countermove.threat import Threat

_STEPS_TO_FREEZE = 4  # Fewer don't repay folding the layers


def adversarial_examples(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    steps: int = 10,
    step_size: float | None = None,
) -> Tensor:
    """PGD on cross-entropy, from a random start that torch's global generator draws.

    Called inside the loss of a `Trainer`, it runs on that trainer's fast path.
    """
    start = threat.around(x.detach()).sample(None)
    return maximise(
        model, lambda z: F.cross_entropy(z, y, reduction="sum"), x, start, threat, steps, step_size
    )


def maximise(
    model: nn.Module,
    loss: Callable[[Tensor], Tensor],
    x: Tensor,
    start: Tensor,
    threat: Threat,
    steps: int,
    step_size: float | None = None,
) -> Tensor:
    """PGD's last iterate on a `loss` of the logits, within the budget around `x`.

    `step_size` is in the units of eps. By default the steps add up to 2.5 budgets, and a single
    step is 1.25. The model is attacked in evaluation mode, and is left as it was.
    """
    if not threat.eps:
        return x.detach().clone()
    ball = threat.around(x.detach())
    rule = FixedStep(2.5 / max(steps, 2) if step_size is None else step_size / threat.eps)

    def objective(points: Tensor, rows: Tensor) -> Reading:
        _, gradient = input_gradient(model, points, loss, shortcuts)
        # Only the last iterate is wanted, so nothing reads the loss.
        return Reading(points.new_zeros(len(rows)), gradient.nan_to_num_())

    with evaluating(model), torch.enable_grad():
        repays = steps >= _STEPS_TO_FREEZE and not x.is_cuda
        shortcuts = Shortcuts(frozen=Frozen.of(model, x.detach()) if repays else None)
        return ascend(objective, ball, rule, ball.project(start), steps, keep_best=False)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. Each layer then gets its own mode back."""
    training = [layer for layer in model.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True
