"""Square (Andriushchenko et al., 2020): random search that needs no gradient.

L∞ is as published. In L2 the same squares are added and projected, which is simpler than the
paper's version. Inputs that aren't images are searched as one line of pixels.
"""

from bisect import bisect_left
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from countermove.ascent import advance
from countermove.attacks.base import Attack, Work
from countermove.attacks.siege import Siege
from countermove.attacks.view import View
from countermove.threat import per_row

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


class Square(Attack):
    method: ClassVar[str] = "square"
    adaptive: ClassVar[bool] = False

    steps: PositiveInt = 5000  # Queries for each input

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return Work(10 if static else self.steps / 2), Work(self.steps / 2)

    def __call__(self, view: View) -> Tensor:
        siege = Siege(view, view.base(self.surrogate), view.static and self.surrogate is None)
        self.press(siege, siege.standing())
        return siege.best

    def press(self, siege: Siege, rows: Tensor) -> int:
        """Search on `rows`, and return how many fell."""
        if not len(rows):
            return 0
        return siege.offer(rows, siege.view.step(lambda: self._search(siege, rows)))

    def _search(self, siege: Siege, rows: Tensor) -> Tensor:
        view, found = siege.view, siege.best.clone()
        active, ball = rows, view.ball[rows]

        def margin_at(points: Tensor) -> Tensor:
            # Rounding would drown the small gains that the search lives on.
            logits = siege.model.logits(view.stored(points, active), exact=True)
            return view.goal.margin(logits, active)

        point = advance(ball, ball.center, _stripes(ball.center, view.generator), ball.radius)
        margin = margin_at(point)
        for query in view.in_time(range(1, self.steps), "queries"):
            share = 0.8 / 2 ** bisect_left(_HALVINGS, query)
            size = 2 if view.threat.norm == "linf" else share**0.5
            trial = advance(ball, point, _square(point, share, view.generator), size * ball.radius)
            trial_margin = margin_at(trial)
            point = torch.where(per_row(trial_margin > margin, point), trial, point)
            margin = margin.maximum(trial_margin)
            if siege.stop_early and query % 25 == 0 and (won := margin > 1e-3).any():
                found[active[won]] = point[won]
                active, ball, point, margin = active[~won], ball[~won], point[~won], margin[~won]
                if not len(active):
                    break
        found[active] = point
        return found[rows]


def _as_images(x: Tensor) -> tuple[int, ...]:
    return tuple(x.shape) if x.ndim == 4 else (len(x), 1, 1, x[0].numel())


def _signs(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(2, shape, generator=generator) * 2.0 - 1


def _stripes(x: Tensor, generator: torch.Generator) -> Tensor:
    count, channels, height, width = _as_images(x)
    stripes = _signs((count, channels, 1, width), generator).to(x)
    return stripes.expand(-1, -1, height, -1).reshape(x.shape)


def _square(x: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """For each row, a square that covers `share` of it, with one random sign a channel."""
    count, channels, height, width = _as_images(x)
    side = round((share * height * width) ** 0.5 if height > 1 else share * width)

    def span(length: int) -> Tensor:
        size = min(max(side, 1), length)
        start = torch.randint(length - size + 1, (count, 1), generator=generator)
        return ((torch.arange(length) >= start) & (torch.arange(length) < start + size)).to(x)

    signs = _signs((count, channels, 1, 1), generator).to(x)
    return (signs * span(height)[:, None, :, None] * span(width)[:, None, None, :]).view(x.shape)
