"""Scores: the defense run on whole batches, on seeds that no attack has seen."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from countermove.attacks import AttackFunction
from countermove.attacks.view import Log
from countermove.progress import say, track
from countermove.referee.attacker import Submission, submit
from countermove.referee.game import Game
from countermove.referee.interval import interval
from countermove.referee.result import Cost, Score
from countermove.runtime.seeds import Seed

UNCHANGED = "none"
COMBINED = "combined"


@dataclass(frozen=True)
class Entry:
    """A submission and what the defense made of it."""

    submission: Submission
    labels: Tensor  # Trials by inputs
    score: Score


def entry_of(game: Game, submission: Submission, labels: Tensor) -> Entry:
    correct = (labels == game.y)[:, game.scored].cpu()
    wishes = (labels == game.target)[:, game.scored & (game.target >= 0)].cpu()
    trials = tuple(correct.double().mean(1).tolist())
    log = submission.log
    score = Score(
        accuracy=int(correct.sum()) / correct.numel(),
        interval=interval(trials, correct.shape[1]),
        trials=trials,
        cost=Cost(
            seconds=submission.seconds, defense_runs=log.defense_runs, gradients=log.gradients
        ),
        rounds=submission.rounds,
        target_success=float(wishes.double().mean()) if wishes.numel() else None,
    )
    return Entry(submission, labels, score)


def scored(game: Game, submission: Submission, seed: Seed, blind: bool = False) -> Entry:
    """Score a submission in every trial. `seed` is the scorer's."""
    defender, trials = game.defender, game.options.trials
    runs = [
        defender.labels(submission.x, game.batches, seed.child(trial), blind)
        for trial in track(range(1 if defender.static else trials), "scoring trials")
    ]
    return entry_of(game, submission, torch.stack(runs).expand(trials, -1))


def announce(name: str, entry: Entry, began: float) -> Entry:
    say(f"{name}: {entry.score.accuracy:.1%} ({time.perf_counter() - began:.0f} s)")
    return entry


def play(game: Game, attacks: dict[str, AttackFunction], seed: Seed) -> dict[str, Entry]:
    """Score V unchanged, each attack, and their combination where rule 4 allows one."""
    began, scorer = time.perf_counter(), seed.child("scorer")
    entries = {UNCHANGED: announce("clean", scored(game, Submission(game.x, Log()), scorer), began)}
    for name, attack in attacks.items():
        began = time.perf_counter()
        submission = submit(game, attack, seed.child("attacker", name))
        entries[name] = announce(name, scored(game, submission, scorer), began)
    if (mixture := _combine(game, list(entries.values()))) is not None:
        # The choice saw the scores above, so it is judged on seeds of its own.
        entries[COMBINED] = scored(game, Submission(mixture, Log()), scorer.child(COMBINED))
    return entries


def _combine(game: Game, entries: list[Entry]) -> Tensor | None:
    """The best entry for each independent part, unless one entry is the best for them all."""
    if game.defender.remembers:
        return None
    part = torch.arange(len(game.x), device=game.x.device)
    if not game.defender.static:
        for index, rows in enumerate(game.batches):
            part[rows] = index
    correct = torch.stack([((entry.labels == game.y) & game.scored).sum(0) for entry in entries])
    by_part = torch.zeros_like(correct).index_add_(1, part, correct)
    least, choice = by_part.min(0)
    if least.sum() == by_part.sum(1).min():
        return None
    mixture = game.x.clone()
    for index, entry in enumerate(entries):
        rows = choice[part] == index
        mixture[rows] = entry.submission.x[rows]
    return mixture


def worst(entries: dict[str, Entry]) -> str:
    """Rule 5: the entry with the lowest mean score. On a tie, the later."""
    return min(reversed(entries), key=lambda name: entries[name].score.accuracy)
