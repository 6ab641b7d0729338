"""Run after run against one model, keeping each input's best point and sparing those won."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from countermove.ascent import Rule
from countermove.attacks.base import objective_on
from countermove.attacks.goal import Loss
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View


class Siege:
    """`stop_early` leaves an input as soon as it falls. That is all a score on this model needs,
    but such narrow wins transfer badly to any other. With a `bar`, a win needs that margin.
    Rows outside the mask `only` are left alone."""

    def __init__(
        self,
        view: View,
        model: Surrogate,
        stop_early: bool,
        start: Tensor | None = None,
        only: Tensor | None = None,
        bar: float = 0.0,
    ) -> None:
        self.view, self.model, self.bar = view, model, bar
        self.stop_early = stop_early and model.traits.static
        self.best = (view.x if start is None else start).clone()
        self.logits = model.logits(self.best, exact=True)  # At the start
        self.margin = view.goal.margin(self.logits, touched=view.touched(self.best)) - bar
        self._open = view.owned if only is None else view.owned & only
        self._spare_the_won = self.stop_early

    @contextmanager
    def stage(self, name: str, why: str) -> Iterator[None]:
        """Note in the result what the runs inside have won, if there was anything left to win."""
        view, before = self.view, self.view.goal.left(self.margin)
        yield
        if before and view.static:
            view.log.note_stage(name, why, 1, before - view.goal.left(self.margin))

    def standing(self, most: int | None = None, among: Tensor | None = None) -> Tensor:
        """The rows that need another run; with `most`, just those nearest to falling."""
        rows = torch.arange(len(self.best), device=self.best.device)
        if self.model.traits.coupled:
            return rows
        rows = rows if among is None else among
        rows = rows[(self._open & ((self.margin <= 0) | (not self._spare_the_won)))[rows]]
        if most is None:
            return rows
        return rows[self.margin[rows].argsort(descending=True, stable=True)[:most]]

    def run(
        self,
        loss: Loss,
        rule: Rule,
        steps: int,
        rows: Tensor | None = None,
        resume: bool = False,
        exact: bool = False,
        copies: int = 1,
    ) -> int:
        """Ascend from a random point, or `resume` from the best. Returns how many rows fell."""
        rows = self.standing() if rows is None else rows
        if not len(rows):
            return 0
        ball, places = self.view.ball[rows.repeat(copies)], self.view.goal.stacked(rows, copies)
        objective = objective_on(self.view, self.model, loss, places, self.stop_early, exact)
        start = self.best[rows] if resume else ball.sample(self.view.generator)
        found = self.view.ascend(objective, ball, rule, start, steps)
        return sum(self.offer(rows, points) for points in found.chunk(copies))

    def run_at_rivals(
        self,
        aimed: Callable[[Tensor], Loss],
        count: int,
        rule: Rule,
        steps: int,
        rows: Tensor | None,
    ) -> int:
        """A run at each of the `count` likeliest wrong classes, on those of `rows` that stand."""
        goal, fell = self.view.goal, 0
        rivals = goal.rivals(self.logits, 1 if goal.wished.all() else count)
        groups = self.model.side_by_side(rivals, len(self.standing(among=rows)))
        for group in self.view.in_time(groups, "targeted runs"):
            loss = aimed(torch.cat(group))
            fell += self.run(loss, rule, steps, self.standing(among=rows), copies=len(group))
        return fell

    def offer(self, rows: Tensor, points: Tensor) -> int:
        """Keep those of `points` that beat their row's best. Returns how many rows fell."""
        points = self.view.stored(points, rows)
        draws = [self.model.logits(points, exact=True) for _ in range(self.model.draws)]
        touched, before = self.view.touched(points, rows), self.margin[rows]
        margin = self.view.goal.margin(torch.stack(draws).mean(0), rows, touched) - self.bar
        better = margin > before
        if self.model.traits.coupled:  # Its rows can't be spliced
            counted = self.view.goal.counted
            better[:] = (margin > 0)[counted].sum() >= (before > 0)[counted].sum()
        self.best[rows[better]], self.margin[rows[better]] = points[better], margin[better]
        self._spare_the_won = True
        return int((better & (margin > 0) & (before <= 0)).sum())
