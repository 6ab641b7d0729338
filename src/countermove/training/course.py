"""A whole training run: epochs, their record, and checkpoints.

Each step has a seed of its own, so a run can be taken up after any step.
"""

import time
from dataclasses import dataclass
from math import isfinite
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.progress import say, track
from countermove.runtime.predictor import Labelled, labels_of, logits_of
from countermove.runtime.seeds import Seed, seeded
from countermove.store.journal import Journal, Page
from countermove.threat import Threat
from countermove.training.adversary import evaluating
from countermove.training.augment import crop_and_flip
from countermove.training.collapse import CHECK_EVERY, CHECK_ROWS, Check, Watch
from countermove.training.loop import Recipe, Trainer
from countermove.training.methods import PGD, Method
from countermove.training.rotation import rotation_loss

FORMAT = 1  # Of checkpoints, weights and the summary
SAVE_EVERY = 20.0  # Seconds


class Epoch(BaseModel, frozen=True):
    epoch: float  # How many are done. The last may be a part of one
    loss: float  # The mean over its steps
    test_accuracy: float | None = None  # On clean inputs


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    method: Method
    threat: Threat
    augment: bool
    rotation: bool


class Course:
    """Trains `model` in place."""

    def __init__(
        self, plan: Plan, model: nn.Module, data: Labelled, test: Labelled | None, seed: Seed
    ) -> None:
        self.plan, self.model, (self.x, self.y), self.test = plan, model, data, test
        self.seed, self.per_epoch = seed, len(self.x) // plan.recipe.minibatch
        frozen = [weight for weight in model.parameters() if not weight.requires_grad]
        self.trainer = Trainer(plan.recipe, model, self.x)
        if len(frozen) < len([*model.parameters()]):  # Part of a model is frozen on purpose
            for weight in frozen:
                weight.requires_grad_(False)
        self.history: list[Epoch] = []
        self.watch = Watch()
        self.losses = torch.zeros((), device=self.x.device)  # Summed over the present epoch

    def run(self, journal: Journal) -> None:
        if (page := journal.read(self.x.device)) is not None:
            self._restore(page)
        steps, order, saved = self.plan.recipe.steps, None, time.monotonic()
        for step in track(range(self.trainer.taken, steps), "training"):
            epoch, place = divmod(step, self.per_epoch)
            if order is None or not place:
                order = self.seed.child("order", epoch).permutation(len(self.x)).to(self.x.device)
            size = self.plan.recipe.minibatch
            rows = order[place * size : (place + 1) * size]
            with seeded(self.seed.child("step", step)):
                self.losses += self.trainer.step(self._loss, rows)
                if (step + 1) % CHECK_EVERY == 0 or step + 1 == steps:
                    self._check()
                if place + 1 == self.per_epoch or step + 1 == steps:
                    self._end_epoch(place + 1)
            if step + 1 == steps or time.monotonic() - saved >= SAVE_EVERY:
                self._save(journal)
                saved = time.monotonic()
        if self.watch.collapsed:
            self.model.load_state_dict(self.watch.weights)
        self.model.eval().zero_grad()

    def _loss(self, rows: Tensor) -> Tensor:
        plan = self.plan
        x = crop_and_flip(self.x[rows]) if plan.augment else self.x[rows]
        if plan.augment and plan.threat.bounds is not None:
            x = x.clamp(*plan.threat.bounds)  # The padding's zeros may lie outside
        loss = plan.method.loss(self.model, x, self.y[rows], plan.threat)
        if plan.rotation:
            model: Any = self.model
            loss = loss + rotation_loss(model.rotation_logits, x)
        return loss

    def _check(self) -> None:
        method = self.plan.method
        if isinstance(method, PGD) and method.attack_steps == 1:
            rows = self.seed.child("check").permutation(len(self.x))[:CHECK_ROWS]
            data = self.x[rows], self.y[rows]
            with self.trainer.shortcuts.applied(self.x.device):
                self.watch.check(self.model, data, method, self.plan.threat, self.trainer.taken)

    def _end_epoch(self, steps: int) -> None:
        done, loss = self.trainer.taken / self.per_epoch, self._summed_loss() / steps
        self.losses.zero_()
        tested = self.test and accuracy(self.model, self.test, self.plan.recipe.minibatch)
        self.history.append(Epoch(epoch=done, loss=loss, test_accuracy=tested))
        line = f"Epoch {done:.4g}: loss {loss:.3f}"
        say(line if tested is None else f"{line}, test accuracy {tested:.1%}")

    def _summed_loss(self) -> float:
        if not isfinite(total := float(self.losses)):
            raise InputError(
                f"Training diverged: by step {self.trainer.taken} the loss was {total}. "
                f"Try a rate below lr={self.plan.recipe.lr:g}."
            )
        return total

    def _save(self, journal: Journal) -> None:
        parts = {
            "model": self.model.state_dict(),
            "moments": self.trainer.moments(),
            "best": self.watch.weights,
        }
        journal.write(
            {f"{part}/{name}": value for part in parts for name, value in parts[part].items()},
            format=FORMAT,
            taken=self.trainer.taken,
            losses=self._summed_loss(),
            history=[epoch.model_dump() for epoch in self.history],
            checks=[check.model_dump() for check in self.watch.checks],
        )

    def _restore(self, page: Page) -> None:
        def part(name: str) -> dict[str, Tensor]:
            pairs = ((key.partition("/"), value) for key, value in page.tensors.items())
            return {key[2]: value for key, value in pairs if key[0] == name}

        notes = page.notes
        check_format(notes["format"], "The checkpoint")
        say(f"Resuming after step {notes['taken']} of {self.plan.recipe.steps}.")
        self.model.load_state_dict(part("model"))
        self.trainer.resume(part("moments"), notes["taken"])
        self.losses.fill_(notes["losses"])
        self.history = [Epoch(**epoch) for epoch in notes["history"]]
        self.watch = Watch([Check(**check) for check in notes["checks"]], part("best"))


def check_format(version: int, what: str) -> None:
    if version > FORMAT:
        raise InputError(f"{what} was made by a newer countermove. Upgrade to open it.")


def accuracy(model: nn.Module, data: Labelled, chunk: int) -> float:
    with evaluating(model), torch.no_grad():
        labels = torch.cat([labels_of(logits_of(model, x)) for x in data[0].split(chunk)])
    return float((labels == data[1]).double().mean())
