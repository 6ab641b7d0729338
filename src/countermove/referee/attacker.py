"""Running an attack. It gets copies and seeds of its own, and what it submits is checked."""

import time
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from countermove.attacks import Attack, AttackFunction
from countermove.attacks.diary import Diary, Log
from countermove.attacks.view import View
from countermove.errors import RuleError
from countermove.grid import Grid
from countermove.progress import track
from countermove.referee.game import Game
from countermove.referee.histories import Histories
from countermove.referee.poisoning import as_seen, later_than
from countermove.referee.rehearsals import Rehearsals
from countermove.runtime.seeds import Seed, seeded
from countermove.store.journal import Journal
from countermove.threat import Threat

_GROUP_VALUES = 2**24  # Independent rows are attacked in groups of this many numbers


@dataclass(frozen=True)
class Submission:
    x: Tensor
    log: Log = field(default_factory=Log)
    rounds: tuple[float, ...] = ()  # Mean accuracy of the attacker's own rehearsals

    def keep(self, journal: Journal) -> Submission:
        journal.write({"x": self.x}, log=self.log.as_notes(), rounds=self.rounds)
        return self

    @classmethod
    def kept(cls, journal: Journal, device: torch.device) -> Submission | None:
        if (page := journal.read(device)) is None:
            return None
        return cls(
            page.tensors["x"], Log.from_notes(page.notes["log"]), tuple(page.notes["rounds"])
        )


def submit(game: Game, attack: AttackFunction, seed: Seed, journal: Journal) -> Submission:
    """Let `attack` write each batch in turn."""
    if whole := Submission.kept(journal, game.x.device):
        return whole
    real, game = game, as_seen(game, seed.child("stand-ins"))
    defender, groups, log = game.defender, _groups(game), Log()
    attacked = [bool(game.threat.eps and game.owned[rows].any()) for rows in groups]
    submitted, model, curves = game.x.clone(), defender.subject.copy(), []
    histories = Histories(defender, attack.histories if isinstance(attack, Attack) else 1)
    for index, rows in enumerate(track(groups, "batches")):
        own, pages = seed.child(index), journal.at(index)
        if attacked[index]:
            timed = game.within(1 / sum(attacked[index:]))
            part = Submission.kept(pages, game.x.device) or _write_batch(
                game, attack, rows, _view(timed, index, rows, model, histories, own, pages), own
            ).keep(pages)
            submitted[rows] = part.x
            log.add(part.log, share=int(game.scored[rows].sum()) / int(game.scored.sum()))
            curves.append(part.rounds)
        if defender.remembers and any(attacked[index + 1 :]):
            began = time.perf_counter()
            runs = histories.advance(submitted[rows], own.child("state"))
            log.add(Log(defense_runs=runs, seconds=time.perf_counter() - began))
    submitted[~game.owned] = real.x[~game.owned]
    return Submission(submitted, log, _mean_curve(curves)).keep(journal)


def _write_batch(
    game: Game, attack: AttackFunction, rows: Tensor, view: View, seed: Seed
) -> Submission:
    began = time.perf_counter()
    with seeded(seed.child("global")), torch.enable_grad():
        batch = attack(view)
    view.log.seconds += time.perf_counter() - began
    admitted = admit(batch, game.x[rows], game.owned[rows], game.threat, game.grid)
    return Submission(admitted, view.log, tuple(view.curve))


def _groups(game: Game) -> list[Tensor]:
    if not game.defender.independent:
        return game.batches
    if not game.owned.all():
        return []  # Poison has no way to reach the other rows
    size = max(_GROUP_VALUES // game.x[0].numel(), 1)
    if not game.defender.static:
        size = min(size, 2 * game.defender.subject.chunk)  # Rehearsed predictors are probed whole
    return list(torch.arange(len(game.x), device=game.x.device).split(size))


def _view(
    game: Game,
    index: int,
    rows: Tensor,
    model: nn.Module,
    histories: Histories,
    seed: Seed,
    journal: Journal,
) -> View:
    defender, log = game.defender, Log()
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
        defense=Rehearsals(defender, histories.states, seed, journal, log),
        later=later_than(game, index),
        _grid=game.grid,
        _traits=defender.subject.traits,
        _dtype=defender.subject.dtype,
        _bf16=game.options.bf16,
        _classes=defender.subject.classes,
        _deadline=game.deadline,
        _diary=Diary(journal, seed, game.x.device, log),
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


def _mean_curve(curves: list[tuple[float, ...]]) -> tuple[float, ...]:
    """Round by round over the batches. One that stopped early stays at its best."""
    curves = [curve for curve in curves if curve]
    return tuple(
        sum(min(c) if at is None else at for c, at in zip(curves, column, strict=True))
        / len(curves)
        for column in zip_longest(*curves)
    )
