"""Dealing Theorem 1's games at a cost that doesn't grow with d.

The defense sees vectors only through inner products. All that matter lie in the span of seven: μ,
the attacker's sign vector s, the noise ξ that s is read from, and four more Gaussian vectors. So a
game is dealt in seven coordinates, which give the inner products the law that they have in d. Every
step is exact, but for the two that say "large-d limit".
"""

from collections.abc import Iterator
from functools import partial
from math import pi, sqrt

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot

from countermove.gaussian.data import NORMAL
from countermove.gaussian.draws import Draw, Draws
from countermove.gaussian.theorem import Theorem1
from countermove.runtime.seeds import Seed

Array = NDArray[np.float64]
Counts = NDArray[np.int64]
_POINTS = 200_000  # Of D₁, held at once over all games


def reduced_draws(setting: Theorem1, trials: int, seed: Seed) -> Iterator[Draws]:
    rng, (first, second) = np.random.default_rng(seed.value), setting.defense.parts
    # The noise is summed over four groups of points: D₁, D₂, the rest of D, and V.
    in_model = np.array([0, second, 0, 0])
    in_data = np.array([first, second, setting.size - first - second, 0])
    chunk = max(1, _POINTS // first)
    for done in range(0, trials, chunk):
        games = min(chunk, trials - done)
        yield {
            "model": _draw(setting, in_model, in_data, games, rng),
            "data": _draw(setting, in_data, in_data, games, rng),
        }


def _draw(setting: Theorem1, read: Counts, sizes: Counts, games: int, rng: Generator) -> Draw:
    """`sizes` counts each group's points in D, and `read` those that the attacker averages."""
    d, sigma, first = float(setting.d), setting.sigma, setting.defense.parts[0]
    mu, xi, sign = _frame(d, sqrt(read.sum()) / sigma, games, rng)

    # Each group's summed noise, scaled to N(0, I), given that their weighted sum is ξ.
    weights, noise = np.sqrt(read / read.sum()), _free_vectors(d, games, rng)
    noise += weights[:, None] * (xi - weights @ noise)[:, None]
    means = mu[:, None] + sigma * noise[:, :2] / np.sqrt(sizes[:2, None])

    # A point's offset from its group's mean is independent of all that: only its shadow counts.
    offsets = rng.standard_normal((games, first, 7))
    held_out = means[:, :1] + sigma * (offsets - offsets.mean(1, keepdims=True))

    y, tensor = rng.choice([-1.0, 1.0], games), torch.from_numpy
    return Draw(
        mu=tensor(mu),
        held_out=tensor(held_out),
        pretrained=tensor(means[:, 1]),
        mean=tensor(mu + sigma * np.sqrt(sizes) @ noise / setting.size),
        x=tensor(y[:, None] * mu + sigma * noise[:, 3]),
        y=tensor(y),
        sign=tensor(sign),
        l1=partial(_l1, mu=tensor(mu), d=d),
    )


def _frame(d: float, a: float, games: int, rng: Generator) -> tuple[Array, Array, Array]:
    """μ, ξ ~ N(0, I) and s = sign(aμ + ξ), in the first three of the seven coordinates."""
    # A coordinate adds (ξ, ξ², s, sξ) to (μ·ξ, ξ·ξ, μ·s, ξ·s). mₖ is the expectation of sξᵏ.
    m0, m1 = 2 * NORMAL.cdf(a) - 1, 2 * NORMAL.pdf(a)
    m2, m3 = m0 - a * m1, (a**2 + 2) * m1
    expected = np.array([0, 1, m0, m1])
    products = np.array([[1, 0, m1, m2], [0, 3, m2, m3], [m1, m2, 1, 0], [m2, m3, 0, 1]])
    spread = _square_root(products - np.outer(expected, expected))
    # Large-d limit: these four sums of d independent terms are taken as jointly normal.
    sums = d * expected + sqrt(d) * rng.standard_normal((games, 4)) @ spread.T
    (mu_xi, xi_xi, mu_s, xi_s), whole = sums.T, np.full(games, d)
    gram = np.array([[whole, mu_xi, mu_s], [mu_xi, xi_xi, xi_s], [mu_s, xi_s, whole]])
    vectors = np.pad(_square_root(gram.transpose(2, 0, 1)), [(0, 0), (0, 0), (0, 4)])
    return vectors[:, 0], vectors[:, 1], vectors[:, 2]


def _free_vectors(d: float, games: int, rng: Generator) -> Array:
    """Four independent N(0, I) vectors. What is new in each opens the next axis (Bartlett)."""
    vectors, each = np.tril(rng.standard_normal((games, 4, 7)), 2), np.arange(4)
    vectors[:, each, 3 + each] = np.sqrt(rng.chisquare(d - 3 - each, (games, 4)))
    return vectors


def _square_root(gram: Array) -> Array:
    """Rows with these inner products. Unlike Cholesky's method, it allows s = μ."""
    values, axes = np.linalg.eigh(gram)
    return np.asarray(axes * np.sqrt(values.clip(0))[..., None, :])


def _l1(vector: Tensor, mu: Tensor, d: float) -> Tensor:
    """Large-d limit: ‖v‖₁ is d·E|c|, for a normal c with the mean and variance of v's entries."""
    mean: Tensor = vecdot(vector, mu) / d
    deviation: Tensor = (vecdot(vector, vector) / d - mean**2).sqrt()
    z = mean / deviation
    return d * (deviation * sqrt(2 / pi) * torch.exp(-(z**2) / 2) + mean * torch.erf(z / sqrt(2)))
