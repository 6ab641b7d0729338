"""A rule for `cm.Rejecting`."""

from pydantic import PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import OwnThreat
from countermove.runtime.predictor import logits_of
from countermove.training.adversary import maximise


class Unstable(OwnThreat):
    """Reject an input if PGD within `eps` changes its prediction (Tramèr, 2022)."""

    steps: PositiveInt = 10

    def __call__(self, model: nn.Module, x: Tensor) -> Tensor:
        """The lead of another class at PGD's last point."""
        plain = x.detach()
        predicted = logits_of(model, plain).argmax(1, keepdim=True)

        def loss(logits: Tensor) -> Tensor:  # Cross-entropy, in a form that can't round to zero
            return logits.scatter(1, predicted, -1e30).logsumexp(1) - logits.gather(1, predicted).T

        worst = maximise(model, loss, plain, plain, self.threat_on(plain), self.steps)
        logits = logits_of(model, x + (worst - plain))
        return logits.scatter(1, predicted, -1e30).amax(1) - logits.gather(1, predicted)[:, 0]
