"""One-step training can collapse: the model learns to beat that one step, and nothing else."""

from dataclasses import dataclass, field

from pydantic import BaseModel
from torch import Tensor, nn

from countermove.runtime.predictor import Labelled, labels_of, logits_of
from countermove.threat import Threat
from countermove.training.adversary import adversarial_examples, evaluating
from countermove.training.methods import PGD

CHECK_ROWS, CHECK_EVERY = 256, 200  # Training inputs, and training steps
_ATTACK_STEPS, _GAP = 10, 0.2


class Check(BaseModel, frozen=True):
    """Accuracy on some training inputs under the training attack, and under PGD."""

    step: int
    one_step: float
    multi_step: float


@dataclass
class Watch:
    """Keeps the weights that did best under PGD."""

    checks: list[Check] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best(self) -> Check:
        return max(self.checks, key=lambda check: (check.multi_step, check.step))

    @property
    def collapsed(self) -> bool:
        """Whether PGD now leaves far less than the one step does, or than it once did."""
        if not self.checks:
            return False
        last = self.checks[-1]
        return max(last.one_step, self.best.multi_step) - last.multi_step > _GAP

    def check(
        self, model: nn.Module, data: Labelled, method: PGD, threat: Threat, step: int
    ) -> None:
        x, y = data
        weak = method.attack(model, x, y, threat)
        strong = adversarial_examples(model, x, y, threat, _ATTACK_STEPS)
        with evaluating(model):
            one, multi = (
                float((labels_of(logits_of(model, points)) == y).double().mean())
                for points in (weak, strong)
            )
        self.checks.append(Check(step=step, one_step=one, multi_step=multi))
        if self.best.step == step:
            self.weights = {name: value.clone() for name, value in model.state_dict().items()}
