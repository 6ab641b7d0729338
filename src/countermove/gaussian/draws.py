"""What chance deals in a game of Theorem 1, and dealing it as explicit vectors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from countermove.gaussian.linear import signed, signs
from countermove.gaussian.theorem import Theorem1
from countermove.runtime.seeds import Seed


@dataclass(frozen=True)
class Draw:
    """The last dimension holds a vector's coordinates. Any before it count separate games."""

    mu: Tensor
    held_out: Tensor  # y·x for each point of D₁
    pretrained: Tensor  # The mean of y·x over D₂: F
    mean: Tensor  # The same over all of D
    x: Tensor  # The test point
    y: Tensor  # Its label, −1 or +1
    sign: Tensor  # Of each coordinate of the vector that the attacker reads
    l1: Callable[[Tensor], Tensor]  # The one thing needed that is no inner product


# The same games for an attacker who reads `pretrained`, and for one who reads `mean`.
Draws = dict[Literal["model", "data"], Draw]


def explicit_draws(setting: Theorem1, trials: int, seed: Seed) -> Iterator[Draws]:
    """One game at a time, with all d coordinates of every point."""
    data, (first, second) = setting.data, setting.defense.parts
    for trial in range(trials):
        x, y = data.sample(setting.size + 1, seed.child(trial).value)
        source = signed(x[1:], y[1:])
        pretrained, mean = source[first : first + second].mean(0), source.mean(0)
        dealt = data.mean.float(), source[:first], pretrained, mean, x[0], signs(y[0])
        yield {
            "model": Draw(*dealt, pretrained.sign(), _l1),
            "data": Draw(*dealt, mean.sign(), _l1),
        }


def _l1(vector: Tensor) -> Tensor:
    return vector.abs().sum(-1)
