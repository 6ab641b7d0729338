"""The greedy model space attack (Chen et al., 2022, "Towards evaluating the robustness of neural
networks learned by transduction"), as in its authors' code."""

from abc import abstractmethod
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import Reading, summed
from countermove.attacks.base import Work, objective_on
from countermove.attacks.pgd import PGDBased
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View


class GMSA(PGDBased):
    """Each round attacks F and every adapted model so far. The round that did best is returned."""

    rounds: PositiveInt = 10

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        steps = self.steps * self.rounds * (self.rounds + 1) / 2
        return Work(steps, self.rounds), Work(steps * (1 + self.rounds / 3), self.rounds)

    def __call__(self, view: View) -> Tensor:
        models, batches = [view.base(self.surrogate)], []
        for _ in view.in_time(range(self.rounds), "rounds"):
            batches.append(self.against_all(view, models))
            models.append(view.adapted(view.rehearse(batches[-1])))
        view.note_if_gaining()
        return batches[view.curve.index(min(view.curve))]

    @abstractmethod
    def against_all(self, view: View, models: list[Surrogate]) -> Tensor: ...


class GMSAAvg(GMSA):
    """Maximises the sum of the models' cross-entropies."""

    method: ClassVar[str] = "gmsa-avg"

    def against_all(self, view: View, models: list[Surrogate]) -> Tensor:
        objectives = [objective_on(view, model, view.goal.cross_entropy) for model in models]
        return self.maximise(view, summed(objectives))


class GMSAMin(GMSA):
    """Maximises each input's least cross-entropy, with the steps times the number of models."""

    method: ClassVar[str] = "gmsa-min"

    def against_all(self, view: View, models: list[Surrogate]) -> Tensor:
        goal = view.goal

        def least(points: Tensor, rows: Tensor) -> Reading:
            odds = [goal.log_odds(model.logits(points), rows) for model in models]
            loss, holdout = torch.stack(odds).min(0)
            gradient = torch.zeros_like(points)
            for index, model in enumerate(models):
                gradient += _gradient_of_some(view, model, points, rows, holdout == index)
            return Reading(view.merit(loss * goal.counted, models[-1]), gradient)

        return self.maximise(view, least, times=len(models))


def _gradient_of_some(
    view: View, model: Surrogate, points: Tensor, rows: Tensor, chosen: Tensor
) -> Tensor:
    """The gradient of the cross-entropy of the `chosen` rows alone."""
    goal, gradient = view.goal, torch.zeros_like(points)
    if model.traits.coupled:
        loss = view.focused(lambda logits, rows: goal.cross_entropy(logits, rows) * chosen, model)
        return model.gradient(points, rows, loss)[1]
    if chosen.any():
        gradient[chosen] = model.gradient(points[chosen], rows[chosen], goal.log_odds)[1]
    return gradient
