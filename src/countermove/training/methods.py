"""Training methods. Each is a loss on one minibatch."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.predictor import logits_of
from countermove.settings import Settings
from countermove.threat import Threat
from countermove.training.adversary import adversarial_examples, evaluating, maximise


class Standard(Settings):
    """Cross-entropy on the data as it is."""

    name: ClassVar[str] = "standard"

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        return F.cross_entropy(logits_of(model, x), y)


class PGD(Settings):
    """Cross-entropy on PGD's examples (Madry et al., 2018)."""

    name: ClassVar[str] = "pgd"
    attack_steps: PositiveInt = 10
    step_size: PositiveFloat | None = None  # In the units of eps

    def attack(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        return adversarial_examples(model, x, y, threat, self.attack_steps, self.step_size)

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        return F.cross_entropy(logits_of(model, self.attack(model, x, y, threat)), y)


class Fast(PGD):
    """One step of 1.25 budgets from a random start (Wong et al., 2020)."""

    name: ClassVar[str] = "fast"
    attack_steps: PositiveInt = 1


class TRADES(PGD):
    """Clean cross-entropy, plus β times the most that an attack can move the prediction
    (Zhang et al., 2019)."""

    name: ClassVar[str] = "trades"
    beta: NonNegativeFloat = 6.0

    def attack(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        with evaluating(model), torch.no_grad():
            clean = logits_of(model, x)
        start = x + 0.001 * torch.randn_like(x)  # At x itself the divergence has no slope
        steps, size = self.attack_steps, self.step_size
        return maximise(model, lambda z: divergence(clean, z), x, start, threat, steps, size)

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        attacked = self.attack(model, x, y, threat)
        clean = logits_of(model, x)
        return F.cross_entropy(clean, y) + self.beta * divergence(clean, logits_of(model, attacked))


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """The mean of KL(p ‖ q), where `first` holds the logits of p and `second` those of q."""
    log_p, log_q = first.log_softmax(1), second.log_softmax(1)
    return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


Method = Standard | PGD
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (Standard, PGD, Fast, TRADES)}


def method_named(name: str, **settings: Any) -> Method:
    if (kind := METHODS.get(str(name).strip().lower())) is None:
        raise InputError(f"There is no training method {name!r}. Choose from {', '.join(METHODS)}.")
    return kind(**settings)
