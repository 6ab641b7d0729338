"""The joint fixed point alternating method: Algorithm 2 of "Test-time adaptation and adversarial
robustness", with the defense's own objective as the outer one, as in that paper's experiments."""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from countermove.ascent import Objective, ascend
from countermove.attacks.base import Work, whole_batch
from countermove.attacks.pgd import PGDBased
from countermove.attacks.view import View


class JFPAM(PGDBased):
    """For each minibatch, PGD raises the defense's objective and one optimiser step lowers it."""

    method: ClassVar[str] = "jfpam"

    steps: PositiveInt = 7
    rounds: NonNegativeInt = 100  # The paper's k: passes over the batch
    minibatch: PositiveInt = 128

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work((self.rounds + 1) * (self.steps + 3)),) * 2

    def __call__(self, view: View) -> Tensor:
        batch = self.against(view, view.base(self.surrogate))
        count = -(-len(batch) // self.minibatch)
        learner = view.learner(batch, max(self.rounds * count, 1))
        for _ in view.in_time(range(self.rounds), "rounds"):
            order = torch.randperm(len(batch), generator=view.generator).to(batch.device)
            for rows in order.tensor_split(count):
                objective, ball = _raising(view, learner.objective()), view.ball[rows]
                batch[rows] = ascend(
                    objective, ball, self.rule(view), batch[rows], self.steps, keep_best=False
                )
                learner.step(view.for_model(batch[rows]))
        return batch


def _raising(view: View, loss: Callable[[Tensor], Tensor]) -> Objective:
    return whole_batch(view, lambda points: loss(view.for_model(points).clone()), lasting=False)
