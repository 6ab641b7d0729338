"""What one weight does on average, in adversarial training with the linear loss."""

from fractions import Fraction

from countermove.errors import InputError


def expected_path[Number: (float, Fraction)](
    start: Number, mu: Number, eps: Number, lr: Number, steps: int
) -> list[Number]:
    """The second paper's equation 10: `start`, and θ after each step. Fractions stay exact."""
    path = [start]
    for _ in range(steps):
        sign = (path[-1] > 0) - (path[-1] < 0)
        path.append(path[-1] + lr * (mu - eps * sign))
    return path


def positive_share(mu: float, eps: float) -> float:
    """The long-run share p of steps with θ > 0.

    Above ε = μ, θ stays bounded, so its steps cancel: p(μ − ε) + (1 − p)(μ + ε) = 0.
    """
    if not (mu > 0 and eps >= 0):
        raise InputError(f"mu={mu} must be above 0, and eps={eps} must be 0 or more.")
    return (1 + mu / max(eps, mu)) / 2
