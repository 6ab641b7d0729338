"""The defense behind Theorem 1 (the first paper's Appendix F), and the attack that breaks it."""

from typing import TYPE_CHECKING, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.linalg import vecdot
from torch.nn.functional import normalize

from countermove.errors import InputError
from countermove.gaussian.linear import Linear, mean_classifier, signed
from countermove.runtime.predictor import Labelled, logits_of
from countermove.settings import Settings

if TYPE_CHECKING:
    from countermove.attacks import View


def adapt(theta: Tensor, x: Tensor, held_out: Tensor, threshold: float) -> Tensor:
    """Equations 7 to 12. `held_out` is y·x over D₁. Leading dimensions are separate games."""
    theta, x = normalize(theta, dim=-1), normalize(x, dim=-1)
    along = vecdot(theta, x)[..., None]
    # The wanted margin is half the length of the point, so η± is ±1/2 − along.
    plus, minus = (normalize(theta + (half - along) * x, dim=-1) for half in (0.5, -0.5))

    def errors(candidate: Tensor) -> Tensor:
        return (held_out @ candidate[..., None] <= threshold).sum(-2)

    return torch.where(errors(plus) <= errors(minus), plus, minus)


class Transductive(Settings):
    """Tilt θ so that it calls the one test point +1, or −1. Keep the better tilt on D₁."""

    default_batch_size: ClassVar[int] = 1

    n0: PositiveInt = 20
    K: PositiveInt = 20

    @property
    def parts(self) -> tuple[int, int]:
        """The sizes m' and m of D₁ and D₂, which are the first rows of D in that order."""
        return self.K * self.n0, 10 * self.n0

    def sigma(self, d: int) -> float:
        """Equation 1."""
        return float((d * self.n0) ** 0.25)

    def threshold(self, d: int) -> float:
        """Equation 10."""
        return float(self.sigma(d) * ((self.n0 / d) ** 0.5 + self.n0 / self.parts[1]) ** -0.5)

    def pretrain(self, source: Labelled) -> Linear:
        """F, from D₂ alone."""
        return mean_classifier(self._split(source)[1])

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None) -> Linear:
        if len(x) != 1:
            raise InputError(f"{self} adapts to one point at a time. Set batch_size=1.")
        held_out = signed(*self._split(source)[0])
        return Linear(adapt(_weights(model, x), x[0], held_out, self.threshold(x.shape[1])))

    def _split(self, source: Labelled | None) -> tuple[Labelled, Labelled]:
        first, both = self.parts[0], sum(self.parts)
        if source is None or len(source[0]) < both:
            raise InputError(f"{self} needs source=(x, y) with {both} points or more.")
        x, y = source
        return (x[:first], y[:first]), (x[first:both], y[first:both])


def data_attack(view: View) -> Tensor:
    """The worst perturbation for the mean of y·x over D. It makes D vouch for the wrong label."""
    if view.source is None:
        raise InputError("data_attack reads the defender's data, so it needs source=(x, y).")
    read = mean_classifier(view.source)
    change = read.worst_perturbation(view.y, view.threat.eps, view.threat.norm)
    return view.ball.project(view.x + change.to(view.x))


def _weights(model: nn.Module, x: Tensor) -> Tensor:
    """θ of a linear model, however it is built: the gradient of its score."""
    point = x.detach().requires_grad_()
    with torch.enable_grad():
        logits = logits_of(model, point)[0]
        return torch.autograd.grad(logits[1] - logits[0], point)[0][0]
