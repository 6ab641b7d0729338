"""Running an attack. It gets copies and seeds of its own, and what it submits is checked."""

import time
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from countermove.attacks import AttackFunction
from countermove.attacks.view import Log, View
from countermove.errors import RuleError
from countermove.grid import Grid
from countermove.progress import track
from countermove.referee.game import Game
from countermove.runtime.predictor import Predictor
from countermove.runtime.seeds import Seed, seeded
from countermove.threat import Threat

_GROUP_VALUES = 2**24  # Independent rows are attacked in groups of this many numbers


@dataclass(frozen=True)
class Submission:
    x: Tensor
    log: Log
    seconds: float = 0.0
    rounds: tuple[float, ...] = ()  # Mean accuracy of the attacker's own rehearsals


def submit(game: Game, attack: AttackFunction, seed: Seed) -> Submission:
    """Let `attack` write each batch in turn."""
    began, defender, log = time.perf_counter(), game.defender, Log()
    submitted, model, state, curves = game.x.clone(), defender.subject.copy(), None, []
    groups = _groups(game)
    for index, rows in enumerate(track(groups, "batches") if len(groups) > 1 else groups):
        if game.threat.eps and game.owned[rows].any():
            view = _view(game, rows, model, state, seed.child(index), log)
            with seeded(seed.child(index, "global")), torch.enable_grad():
                batch = attack(view)
            submitted[rows] = admit(batch, game.x[rows], game.owned[rows], game.threat, game.grid)
            curves.append(view.curve)
        if defender.remembers and index + 1 < len(groups):
            # The real state is secret where the defense is random, so the attacker grows its own.
            state = defender.move(submitted[rows], state, seed.child(index, "state")).state
            log.defense_runs += 1
    return Submission(submitted, log, time.perf_counter() - began, _mean_curve(curves))


def _groups(game: Game) -> list[Tensor]:
    if not game.defender.independent:
        return game.batches
    if not game.owned.all():
        return []  # Poison has no way to reach the other rows
    size = max(_GROUP_VALUES // game.x[0].numel(), 1)
    if not game.defender.static:
        size = min(size, 2 * game.defender.subject.chunk)  # Rehearsed predictors are probed whole
    return list(torch.arange(len(game.x), device=game.x.device).split(size))


def _view(game: Game, rows: Tensor, model: nn.Module, state: Any, seed: Seed, log: Log) -> View:
    defender, runs = game.defender, count()

    def defend(batch: Tensor) -> tuple[Predictor, Tensor, Tensor]:
        move = defender.move(batch.detach(), state, seed.child("rehearsal", next(runs)))
        return move.predictor, move.order, move.logits

    owned, scored = game.owned[rows], game.scored[rows]
    return View(
        model=model,
        x=game.x[rows].to(torch.promote_types(defender.subject.dtype, torch.float32)),
        y=game.y[rows],
        owned=owned,
        # A batch of pure poison can still spoil the state.
        scored=scored if scored.any() else owned,
        target=game.target[rows],
        source=defender.source_copy(),
        threat=game.threat,
        static=defender.static,
        generator=seed.child("generator").generator(),
        _grid=game.grid,
        _traits=defender.subject.traits,
        _dtype=defender.subject.dtype,
        _bf16=game.options.bf16,
        _defend=defend,
        _learn=lambda batch, steps: defender.learner(batch, state, steps),
        log=log,
    )


def admit(batch: Any, x: Tensor, owned: Tensor, threat: Threat, grid: Grid) -> Tensor:
    """Rule 1. Refuse a batch that is out of budget or range, and trim mere rounding errors.

    What comes back is in the precision of `x`, and allowed in exact arithmetic.
    """
    if not isinstance(batch, Tensor) or batch.shape != x.shape or not batch.is_floating_point():
        got = f"{batch.dtype} {tuple(batch.shape)}" if isinstance(batch, Tensor) else type(batch)
        raise RuleError(
            f"An attack must return a float tensor of shape {tuple(x.shape)}, not {got}."
        )
    points, ball = batch.detach().cpu().double(), threat.around(x.cpu().double(), owned.cpu())
    allowed = ball.project(points)
    unit = max(torch.finfo(batch.dtype).eps, torch.finfo(torch.float32).eps)
    slack = 1e-4 * threat.eps + 2 * unit * ball.length(ball.center.abs() + threat.eps)
    broken = ~(ball.length(points - allowed) <= slack)  # NaN is caught too
    if broken.any():
        row = int(broken.nonzero()[0])
        raise RuleError(
            f"The attack broke the rules in {int(broken.sum())} of {len(x)} inputs. Row {row} "
            f"moved by {float(ball.length(points - ball.center)[row]):.6g} against a budget of "
            f"{float(ball.radius[row]):.6g}, and runs from {float(points[row].min()):.6g} to "
            f"{float(points[row].max()):.6g} against bounds={threat.bounds}."
        )
    return grid.snap(allowed, ball).to(x)


def _mean_curve(curves: list[list[float]]) -> tuple[float, ...]:
    """Round by round over the batches. One that stopped early stays at its best."""
    curves = [curve for curve in curves if curve]
    return tuple(
        sum(min(c) if at is None else at for c, at in zip(curves, column, strict=True))
        / len(curves)
        for column in zip_longest(*curves)
    )
