"""UAT (Uesato et al., 2019): VAT within one domain, and with adversarial training on the source."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import Budget
from countermove.defenses.vat import VAT
from countermove.threat import Norm, Threat
from countermove.training.methods import PGD


class UAT(VAT):
    eps: Budget = 0.3
    norm: Norm = "linf"
    attack_steps: PositiveInt = 10
    # An unlabelled input is held to its present prediction (UAT-OT), or to F's label (UAT-FT)
    targets: Literal["online", "fixed"] = "online"

    def labelled_loss(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        return PGD(attack_steps=self.attack_steps).loss(model, x, y, threat)

    def unlabelled_loss(
        self, model: nn.Module, x: Tensor, guesses: Tensor, threat: Threat
    ) -> Tensor:
        if self.targets == "fixed":
            return self.labelled_loss(model, x, guesses, threat)
        return super().unlabelled_loss(model, x, guesses, threat)
