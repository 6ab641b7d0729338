"""The one gradient-ascent loop. An attack brings an objective and a step rule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from countermove.progress import track
from countermove.threat import Ball, per_row

_FEWEST_STEPS = 10  # However little time is left


class Reading(NamedTuple):
    """What an objective says of a batch of points."""

    loss: Tensor  # One a row; higher is better for the attacker
    gradient: Tensor
    solved: Tensor | None = None  # Rows that need no more work. Only for independent rows


# Takes the points and the number of each one's row in the starting batch.
Objective = Callable[[Tensor, Tensor], Reading]


@dataclass
class Climb:
    """The rows still being attacked. Every tensor here has one entry for each."""

    ball: Ball
    rows: Tensor
    point: Tensor
    best: Tensor
    best_loss: Tensor
    memory: dict[str, Tensor] = field(default_factory=dict)  # The step rule's own

    def narrowed(self, keep: Tensor) -> Climb:
        memory = {name: value[keep] for name, value in self.memory.items()}
        rest = self.rows, self.point, self.best, self.best_loss
        rows, point, best, best_loss = (value[keep] for value in rest)
        return Climb(self.ball[keep], rows, point, best, best_loss, memory)


# Takes the climb, the reading at its point, and which step of how many. Gives the next point.
Rule = Callable[[Climb, Reading, int, int], Tensor]


def ascend(
    objective: Objective,
    ball: Ball,
    rule: Rule,
    start: Tensor,
    steps: int,
    keep_best: bool = True,
    stop: Callable[[], bool] = lambda: False,
) -> Tensor:
    """Take `steps` steps from `start`, and return each row's best point or else its last."""
    found = start.clone()
    rows = torch.arange(len(start), device=start.device)
    climb = Climb(ball, rows, start, start.clone(), start.new_full((len(start),), -torch.inf))
    # Every new batch size costs new kernels, so rows leave in groups. Counting stalls a GPU.
    every, share = (10, 3 / 4) if start.is_cuda else (1, 1 / 16)
    for step in track(range(steps + keep_best), "gradient steps"):
        if step > _FEWEST_STEPS and stop():
            break
        reading = objective(climb.point, climb.rows)
        if keep_best:
            loss = reading.loss
            if reading.solved is not None:
                loss = loss.masked_fill(reading.solved, torch.inf)
            better = per_row(loss > climb.best_loss, start)
            torch.where(better, climb.point, climb.best, out=climb.best)
            climb.best_loss = climb.best_loss.fmax(loss)
        if step < steps:
            climb.point = rule(climb, reading, step, steps)
        if reading.solved is not None and (step + 1) % every == 0:
            done = climb.best_loss.isposinf()
            if int(done.sum()) >= share * len(done):
                found[climb.rows[done]] = climb.best[done]
                climb = climb.narrowed(~done)
                if not len(climb.rows):
                    break
    found[climb.rows] = climb.best if keep_best else climb.point
    return found


def summed(objectives: list[Objective]) -> Objective:
    def total(points: Tensor, rows: Tensor) -> Reading:
        loss, gradient = points.new_zeros(len(rows)), torch.zeros_like(points)
        for objective in objectives:
            reading = objective(points, rows)
            loss += reading.loss
            gradient += reading.gradient
        return Reading(loss, gradient)

    return total


def advance(ball: Ball, point: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
    """One projected step of steepest ascent."""
    return ball.project(point.addcmul(size, ball.direction(gradient)))


@dataclass(frozen=True)
class FixedStep:
    """PGD's rule. `size` is a share of the budget."""

    size: float

    def __call__(self, climb: Climb, reading: Reading, step: int, steps: int) -> Tensor:
        return advance(climb.ball, climb.point, reading.gradient, self.size * climb.ball.radius)


@dataclass(frozen=True)
class MomentumStep:
    """Momentum on the normalised gradient, with a step that decays from `first` to `last`."""

    first: float = 1 / 3
    last: float = 1 / 60
    momentum: float = 0.8

    def __call__(self, climb: Climb, reading: Reading, step: int, steps: int) -> Tensor:
        gradient = reading.gradient
        scale = gradient.flatten(1).abs().mean(1).clamp(min=torch.finfo(gradient.dtype).tiny)
        velocity = gradient / per_row(scale, gradient)
        if step:
            velocity.add_(climb.memory["velocity"], alpha=self.momentum)
        climb.memory["velocity"] = velocity
        size = self.first + (self.last - self.first) * step / max(steps - 1, 1)
        return advance(climb.ball, climb.point, velocity, size * climb.ball.radius)
