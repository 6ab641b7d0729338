"""DENT (Wang et al., 2021, "Fighting gradients with gradients"), as in its authors' code: each
input gets BatchNorm scales and shifts of its own, trained for confident and varied predictions."""

from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.optimisers import Descent
from countermove.defenses.parts import batch_norms, entropy, marginal_entropy, scales_and_shifts
from countermove.defenses.stepwise import Episodic
from countermove.defenses.tunable import Tunable
from countermove.errors import InputError
from countermove.runtime.predictor import Labelled


class DENT(Episodic):
    default_batch_size: ClassVar[int] = 128

    lr: PositiveFloat = 6e-3
    steps: PositiveInt = 6
    per_input: bool = True  # If not, the batch shares its scales and shifts

    def tunable(self, model: nn.Module) -> Tunable:
        names, layers = scales_and_shifts(model, self), batch_norms(model)
        if self.per_input:
            names = [n for n in names if model.get_submodule(n.rpartition(".")[0]) in layers]
        if not names:
            raise InputError("DENT needs BatchNorm layers, or per_input=False for other kinds.")
        return self.opening(model, names)

    def start(self, net: Tunable, x: Tensor, source: Labelled | None) -> Descent:
        return Descent(net.origin().repeat(len(x), 1) if self.per_input else net.origin())

    def update(self, net: Tunable, state: Descent, x: Tensor) -> Descent:
        gradient = net.gradient(
            state.weights, x, lambda logits: entropy(logits).mean() - marginal_entropy(logits)
        )
        return state.adamod(gradient, self.lr, beta1=0.99, beta3=0.6)
