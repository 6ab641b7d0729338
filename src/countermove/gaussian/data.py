"""The data model of both papers, and the exact error of a linear classifier on it."""

from statistics import NormalDist, fmean

import torch
from pydantic import PositiveFloat, PositiveInt, ValidationInfo, field_validator
from torch import Tensor

from countermove.errors import InputError
from countermove.gaussian.linear import Linear, signs
from countermove.runtime.device import total_memory
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed
from countermove.settings import Settings
from countermove.threat import Norm

NORMAL = NormalDist()


class Gaussian(Settings):
    """y is −1 or +1 with equal chance, and x is drawn from N(shift + y·μ, σ²I)."""

    d: PositiveInt = 1
    mu: float | tuple[float, ...] = 1.0  # One number stands for every coordinate
    sigma: PositiveFloat = 1.0
    shift: float = 0.0  # Only the second paper's Appendix C has one

    @field_validator("mu")
    @classmethod
    def _one_a_coordinate(cls, mu: object, info: ValidationInfo) -> object:
        if isinstance(mu, tuple) and len(mu) != info.data.get("d"):
            raise ValueError(f"it has {len(mu)} coordinates, so set d={len(mu)}")
        return mu

    @property
    def mean(self) -> Tensor:
        """μ as a vector."""
        return torch.tensor(self.mu, dtype=torch.float64).expand(self.d)

    def sample(self, count: int, seed: int = 0) -> Labelled:
        if not (isinstance(count, int) and count > 0):
            raise InputError(f"count={count!r} must be a whole number, 1 or more.")
        if (size := 4 * count * self.d) > total_memory(torch.device("cpu")) / 4:
            raise InputError(
                f"{count} points at d={self.d} take {size / 2**30:.0f} GiB, which is too much."
            )
        generator = Seed(seed).child("sample").generator()
        y = torch.randint(2, (count,), generator=generator)
        x = torch.empty(count, self.d).normal_(self.shift, self.sigma, generator=generator)
        return x.addr_(signs(y).float(), self.mean.float()), y

    def bayes_classifier(self) -> Linear:
        return Linear(self.mean, -self.shift * self.mean.sum())

    def bayes_error(self) -> float:
        """Φ(−‖μ‖/σ). At d = 1 this is the second paper's equation 4."""
        return NORMAL.cdf(-float(self.mean.norm()) / self.sigma)

    def standard_error(self, classifier: Linear) -> float:
        return self.robust_error(classifier, 0)

    def robust_error(self, classifier: Linear, eps: float, norm: Norm = "linf") -> float:
        """The chance that the worst perturbation within `eps` gets a point misclassified."""
        reach, theta = classifier.reach(eps, norm), classifier.theta.detach().double()
        if len(theta) != self.d:
            raise InputError(f"The classifier has {len(theta)} weights, and the data d={self.d}.")
        if not theta.any():
            return 0.5  # It gives every point the same class
        # Given y, the margin y(θ·x + b) is normal, and the attacker takes `reach` off it.
        signal = float(theta @ self.mean)
        offset = float(self.shift * theta.sum() + classifier.bias.detach())
        spread = self.sigma * float(theta.norm())
        return fmean(NORMAL.cdf((reach - signal - y * offset) / spread) for y in (-1, 1))
