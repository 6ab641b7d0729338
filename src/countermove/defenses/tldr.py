"""TLDR (Palumbo et al., 2024): adversarial training from scratch that also makes the test inputs'
own predictions robust, then rejects each input whose prediction is not."""

import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import Budget, OwnThreat, Share, needed_source
from countermove.defenses.rejection import Unstable
from countermove.runtime.predictor import Labelled, Rejecting, logits_of
from countermove.training.adversary import adversarial_examples, evaluating
from countermove.training.loop import Recipe, Trainer, minibatches, reinitialise


class TLDR(Recipe, OwnThreat):
    eps: Budget = 0.3
    attack_steps: PositiveInt = 10  # Of PGD in training
    test_weight: Share = 0.15
    radius: PositiveFloat = 0.25  # Of the rejection rule, as a share of eps

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None) -> Rejecting:
        (xs, ys), threat = needed_source(source, self), self.threat_on(x)
        known, unknown = (minibatches(len(data), self.minibatch, x.device) for data in (xs, x))

        def robust_loss(inputs: Tensor, labels: Tensor) -> Tensor:
            attacked = adversarial_examples(model, inputs, labels, threat, self.attack_steps)
            return F.cross_entropy(logits_of(model, attacked), labels)

        def loss(rows: Tensor, u: Tensor) -> Tensor:
            clean = F.cross_entropy(logits_of(model, xs[rows]), ys[rows])
            total = (1 - self.test_weight) * (clean + robust_loss(xs[rows], ys[rows]))
            if not len(u):
                return total
            with evaluating(model):
                predicted = logits_of(model, u).argmax(1)
            return total + self.test_weight * robust_loss(u, predicted)

        # Until halfway its predictions mean little, so it gets no test inputs.
        feeds = (
            (rows, x[:0] if step < self.steps / 2 else x[next(unknown)])
            for step, rows in enumerate(known)
        )
        Trainer(self, reinitialise(model), xs).run(loss, feeds, "TLDR")
        rule = Unstable(eps=self.radius * self.eps, norm=self.norm, bounds=self.bounds)
        return Rejecting(model, rule)
