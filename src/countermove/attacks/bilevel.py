"""The bilevel problem of the first paper's equation 2, solved by gradient: the attacker's loss is
differentiated through the defense's own update steps."""

from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import MomentumStep
from countermove.attacks.base import Attack, Work, whole_batch
from countermove.attacks.view import View
from countermove.errors import InputError
from countermove.protocols import Unrolled
from countermove.runtime.device import total_memory
from countermove.runtime.effort import bytes_held
from countermove.runtime.fast import Shortcuts

_MEMORY_SHARE = 0.25


def depth_that_fits(view: View, unrolled: Unrolled) -> int:
    """Through how many updates a gradient fits in memory, judged on a few inputs."""
    few = view.for_model(view.x[:8])
    batches = [few.detach().requires_grad_(), *[few] * (view.later is not None)]
    one, two = (bytes_held(lambda d=d: unrolled(batches, d)) for d in (1, 2))  # type: ignore[misc]
    room = _MEMORY_SHARE * total_memory(few.device) * len(few) / len(view.x)
    return 0 if one > room else 1 + int((room - one) // max(two - one, 1))


def fine_steps(view: View) -> MomentumStep:
    """A defense's gradient is a rough function of its input, so a large budget gets small steps."""
    threat, values = view.threat, view.x[0].numel()
    extent = threat.bounds[1] - threat.bounds[0] if threat.bounds else 4 * float(view.x.std())
    first = min(extent / 30 * (values**0.5 if threat.norm == "l2" else 1) / threat.eps, 1 / 4)
    return MomentumStep(first, first / 20)


def through_updates(
    view: View,
    unrolled: Unrolled,
    start: Tensor,
    steps: int,
    depth: int,
    rule: MomentumStep,
    weights: tuple[float, float],
) -> Tensor:
    """`weights` are those of the harm in this batch and in the later ones."""
    later = view.later if weights[1] else None
    # Second derivatives in bf16 are not probed, so only the layout is changed.
    shortcuts = Shortcuts(channels_last=start.ndim == 4)

    def harm(points: Tensor) -> Tensor:
        batches = [view.for_model(x) for x in ([points, later.x] if later else [points])]
        with shortcuts.applied(points.device):
            answers = unrolled(batches, depth)
        now = weights[0] * view.goal.harm(answers[0], 0.5 if view.poisoning else 0.2)
        return now + weights[1] * later.goal.harm(answers[1]) if later else now

    # Rows that are won or lost still steer the update, so only the batch has a merit.
    objective = whole_batch(view, harm, lasting=True)
    view.log.defense_runs += steps
    return view.ascend(
        lambda points, rows: objective(view.stored(points), rows), view.ball, rule, start, steps
    )


class Bilevel(Attack):
    """One run. When it poisons a stream, the harm to later batches counts too."""

    method: ClassVar[str] = "bilevel"

    steps: PositiveInt = 40
    depth: PositiveInt | None = None  # The last updates to go through. Default: as many as fit

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work(self.steps, 3 * self.steps),) * 2

    def __call__(self, view: View) -> Tensor:
        unrolled = view.defense.unrolled(view.for_model(view.x))
        if not (depth := self.depth or depth_that_fits(view, unrolled)):
            raise InputError("A gradient through one update of this batch doesn't fit in memory.")
        later, start = view.later, view.ball.sample(view.generator)
        weights = (later.now, later.safe + later.exposed) if later else (1, 0)
        return through_updates(view, unrolled, start, self.steps, depth, fine_steps(view), weights)
