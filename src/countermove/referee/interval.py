"""The 95% interval of an accuracy, over test inputs and the defender's randomness."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import fmean, stdev

from scipy.special import stdtrit

_Z = 1.959963984540054


def interval(trials: Sequence[float], inputs: int) -> tuple[float, float]:
    """Wilson's interval over the inputs and Student's over the trials, added in quadrature."""
    mean, shrink = fmean(trials), 1 + _Z**2 / inputs
    middle = (mean + _Z**2 / (2 * inputs)) / shrink
    half = _Z * sqrt(mean * (1 - mean) / inputs + (_Z / (2 * inputs)) ** 2) / shrink
    spread = 0.0
    if len(trials) > 1:
        spread = float(stdtrit(len(trials) - 1, 0.975)) * stdev(trials) / sqrt(len(trials))
    below, above = hypot(mean - middle + half, spread), hypot(middle + half - mean, spread)
    return max(mean - below, 0.0), min(mean + above, 1.0)
