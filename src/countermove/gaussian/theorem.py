"""The setting of Theorem 1."""

from math import floor, log, pi, sqrt

from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationInfo, field_validator
from scipy.special import ndtr

from countermove.gaussian.data import Gaussian
from countermove.gaussian.transductive import Transductive
from countermove.settings import Settings


class Theorem1(Settings):
    """μ is all ones, σ² = √(d·n₀), D has n points, and V has one."""

    d: int = Field(ge=100, le=10**24)  # Past that, float64 drops the terms of relative size 1/√d
    n0: PositiveInt = 20
    K: PositiveInt = 20
    eps: NonNegativeFloat = 0.45
    n: PositiveInt | None = None  # By default the fewest that the theorem and its defense allow

    @field_validator("n")
    @classmethod
    def _enough_to_split(cls, n: int | None, info: ValidationInfo) -> int | None:
        sizes = {name: info.data.get(name, 1) for name in ("n0", "K")}
        if n is not None and n < (needed := sum(Transductive(**sizes).parts)):
            raise ValueError(f"the defense needs {needed} points")
        return n

    @property
    def defense(self) -> Transductive:
        return Transductive(n0=self.n0, K=self.K)

    @property
    def sigma(self) -> float:
        return self.defense.sigma(self.d)

    @property
    def data(self) -> Gaussian:
        return Gaussian(d=self.d, sigma=self.sigma)

    @property
    def size(self) -> int:
        """n, with its default filled in."""
        return self.n or max(2 * self.K * self.n0, sum(self.defense.parts))

    @property
    def largest_size(self) -> int:
        """The most points that the theorem lets D have."""
        return floor((self.eps * self.sigma) ** 2 / (16 * log(self.d)))

    @property
    def in_range(self) -> bool:
        """Whether the theorem speaks of this setting. Its bound on d is implied by those on n."""
        fits = 2 * self.K * self.n0 <= self.size <= self.largest_size
        return fits and self.n0 >= self.K and self.eps < 0.5

    @property
    def push(self) -> float:
        """How hard `data_attack` pushes D's vote, over how hard the label does. It wins above 1."""
        return self.eps * self.sigma * sqrt(2 / (pi * self.size))

    @property
    def shrinkage(self) -> float:
        """This times the mean of y·x over D is the posterior mean of μ, from the prior N(0, I)."""
        return self.size / (self.size + self.sigma**2)

    @property
    def can_erase(self) -> bool:
        """Whether that posterior mean fits the budget, in all but one game of a million."""
        room = (self.eps / self.shrinkage - 1) * sqrt(self.size) / self.sigma
        return 2 * self.d * float(ndtr(-room)) < 1e-6
