"""VAT (Miyato et al., 2019): train from scratch on the source, while keeping the prediction of each
unlabelled input from moving under its worst perturbation."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import Budget, OwnThreat, needed_source
from countermove.protocols import GameName
from countermove.runtime.predictor import Labelled, logits_of
from countermove.threat import Norm, Threat
from countermove.training.loop import Recipe, Trainer, minibatches, reinitialise
from countermove.training.methods import TRADES, divergence


class VAT(Recipe, OwnThreat):
    default_game: ClassVar[GameName] = "minimax"

    eps: Budget = 2.0
    norm: Norm = "l2"
    attack_steps: PositiveInt = 1  # In L2, one is the paper's one step of power iteration
    test_weight: NonNegativeFloat = 1.0

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None) -> nn.Module:
        (xs, ys), threat = needed_source(source, self), self.threat_on(x)
        with torch.no_grad():
            guesses = torch.cat([logits_of(model, part) for part in x.split(256)]).argmax(1)

        def loss(known: Tensor, unknown: Tensor) -> Tensor:
            labelled = self.labelled_loss(model, xs[known], ys[known], threat)
            unlabelled = self.unlabelled_loss(model, x[unknown], guesses[unknown], threat)
            return labelled + self.test_weight * unlabelled

        rows = (minibatches(len(data), self.minibatch, x.device) for data in (xs, x))
        feeds = zip(*rows, strict=True)
        Trainer(self, reinitialise(model), xs).run(loss, feeds, type(self).__name__)
        return model

    def labelled_loss(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        return F.cross_entropy(logits_of(model, x), y)

    def unlabelled_loss(
        self, model: nn.Module, x: Tensor, guesses: Tensor, threat: Threat
    ) -> Tensor:
        """The most that KL(p(x) ‖ p(x + r)) can be, with p(x) held fixed. `guesses` are F's."""
        attacked = TRADES(attack_steps=self.attack_steps).attack(model, x, guesses, threat)
        with torch.no_grad():
            clean = logits_of(model, x)
        return divergence(clean, logits_of(model, attacked))
