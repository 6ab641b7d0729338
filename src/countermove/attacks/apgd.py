"""APGD with cross-entropy and targeted DLR (Croce and Hein, 2020, Algorithm 1 and Section 4)."""

from functools import cache, partial
from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import Climb, Reading, advance
from countermove.attacks.base import Attack, Work
from countermove.attacks.goal import Goal, Loss
from countermove.attacks.siege import Siege
from countermove.attacks.view import View
from countermove.threat import per_row


@cache
def checkpoints(steps: int) -> dict[int, int]:
    """The steps at which the size may halve, each with its distance from the one before."""
    gap, least, shrink = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
    found, step = {}, 0
    while (step := step + gap) < steps:
        found[step] = gap
        gap = max(gap - shrink, least)
    return found


def auto_step(climb: Climb, reading: Reading, step: int, steps: int) -> Tensor:
    """APGD's step rule."""
    memory, point, gradient = climb.memory, climb.point, reading.gradient
    if step == 0:
        memory.update(
            size=2 * climb.ball.radius,
            previous=point,
            previous_loss=reading.loss,
            best_gradient=gradient,
            rises=torch.zeros_like(reading.loss),
            checked_loss=climb.best_loss,
            halved=torch.ones_like(reading.loss, dtype=torch.bool),
        )
    at_best = per_row(reading.loss >= climb.best_loss, point)
    memory["best_gradient"] = torch.where(at_best, gradient, memory["best_gradient"])
    memory["rises"] += reading.loss > memory["previous_loss"]

    if gap := checkpoints(steps).get(step):
        stalled = ~memory["halved"] & (climb.best_loss <= memory["checked_loss"])
        halved = (memory["rises"] <= 0.75 * gap) | stalled
        memory.update(halved=halved, checked_loss=climb.best_loss, rises=0 * memory["rises"])
        back = per_row(halved, point)
        memory["size"] = torch.where(back, memory["size"] / 2, memory["size"])
        point = torch.where(back, climb.best, point)
        gradient = torch.where(back, memory["best_gradient"], gradient)

    following = advance(climb.ball, point, gradient, memory["size"])
    if step:  # point + 0.75 (following - point) + 0.25 (point - previous)
        inertia = torch.add(point, memory["previous"], alpha=-0.5)
        following = climb.ball.project(inertia.mul_(0.5).add_(following, alpha=0.75))
    memory.update(previous=point, previous_loss=reading.loss)
    return following


def targeted_dlr(goal: Goal, rival: Tensor) -> Loss:
    """The rival's lead over the label, divided by z1 - (z3 + z4) / 2 of the sorted logits.

    With fewer than four classes that divisor is undefined, and the lead stands alone.
    """
    lead = goal.towards(rival)

    def loss(logits: Tensor, rows: Tensor) -> Tensor:
        if logits.shape[1] < 4:
            return lead(logits, rows)
        top = logits.topk(4, 1).values
        return lead(logits, rows) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)

    return loss


class APGD(Attack):
    """APGD-CE, then APGD-T on the inputs still standing; or one of them alone."""

    method: ClassVar[str] = "apgd"
    adaptive: ClassVar[bool] = False

    steps: PositiveInt = 100
    loss: Literal["both", "ce", "targeted-dlr"] = "both"
    targets: PositiveInt = 9  # The likeliest wrong classes, one run each

    @property
    def name(self) -> str:
        return {"both": "apgd", "ce": "apgd-ce", "targeted-dlr": "apgd-t"}[self.loss]

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        runs = (self.loss != "targeted-dlr") + (self.loss != "ce") * min(self.targets, classes - 1)
        return Work(2 if static else runs * self.steps), Work(runs * self.steps)

    def __call__(self, view: View) -> Tensor:
        siege = Siege(view, view.base(self.surrogate), view.static and self.surrogate is None)
        self.press(siege)
        return siege.best

    def press(self, siege: Siege, rows: Tensor | None = None) -> int:
        """Run on `rows`, by default all, and return how many fell."""
        goal, fell = siege.view.goal, 0
        if self.loss != "targeted-dlr":
            fell += siege.run(goal.log_odds, auto_step, self.steps, siege.standing(among=rows))
        if self.loss == "targeted-dlr" or (self.loss == "both" and not siege.view.out_of_time()):
            aimed = partial(targeted_dlr, goal)
            fell += siege.run_at_rivals(aimed, self.targets, auto_step, self.steps, rows)
        return fell
