"""Scores: the defense run on whole batches, on seeds that no attack has seen."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from countermove.attacks import PRESETS, AttackFunction, Auto
from countermove.attacks.diary import Log
from countermove.progress import say, track
from countermove.protocols import Diagnosis
from countermove.referee.attacker import Submission, submit
from countermove.referee.defender import REJECTED
from countermove.referee.game import Game
from countermove.referee.interval import interval
from countermove.report.record import Cost, Plan, Score, Stage
from countermove.runtime.seeds import Seed
from countermove.store.journal import Journal

UNCHANGED = "none"
COMBINED = "combined"
RESCUE = "auto-on-masking"

Timed = Callable[[float], None]  # Told how long the defense's first run over all inputs took


@dataclass(frozen=True)
class Entry:
    """A submission and what the defense made of it."""

    submission: Submission
    labels: Tensor  # Trials by inputs
    correct: Tensor  # Likewise. It is right to reject an input that the attacker has touched
    score: Score
    diagnosis: Diagnosis


def entry_of(
    game: Game,
    submission: Submission,
    labels: Tensor,
    diagnosis: Diagnosis,
    abstains: bool,
    touched: Tensor | None = None,
) -> Entry:
    """`touched` is needed only where the trials had different inputs."""
    rejected = labels == REJECTED
    touched = game.touched(submission.x) if touched is None else touched
    right = (labels == game.y) | (rejected & touched)
    correct = right.cpu().double()
    wishes = (labels == game.target)[:, game.scored & (game.target >= 0)].cpu()
    in_turn = torch.cat([rows[game.scored[rows]] for rows in game.batches]).cpu()
    correct, log = correct[:, in_turn], submission.log
    parts = correct.tensor_split(min(len(game.batches), len(in_turn), 50), 1)
    trials = tuple(correct.mean(1).tolist())
    score = Score(
        accuracy=int(correct.sum()) / correct.numel(),
        interval=interval(trials, correct.shape[1]),
        trials=trials,
        cost=Cost(seconds=log.seconds, defense_runs=log.defense_runs, gradients=log.gradients),
        rounds=submission.rounds,
        stream=tuple(float(part.mean()) for part in parts if game.defender.remembers and parts[1:]),
        curves=diagnosis.curves,
        target_success=float(wishes.double().mean()) if wishes.numel() else None,
        rejected=float(rejected[:, game.scored].cpu().double().mean()) if abstains else None,
        plan=_plan(log),
    )
    return Entry(submission, labels, right, score, diagnosis)


def _plan(log: Log) -> Plan | None:
    stages = [
        Stage(name=name, why=why, tries=tries, gain=gain)
        for name, (why, tries, gain) in log.stages.items()
    ]
    endings = sorted(log.endings | ({"its time was up"} if "time-limit" in log.flags else set()))
    return Plan(findings=log.findings, stages=stages, endings=endings) if stages else None


def scored(
    game: Game,
    submission: Submission,
    seed: Seed,
    journal: Journal,
    blind: bool = False,
    timed: Timed | None = None,
) -> Entry:
    """Score a submission in every trial. `seed` is the scorer's."""
    defender, trials, pages = game.defender, game.options.trials, []
    for trial in track(range(1 if defender.static else trials), "scoring trials"):
        place = journal.at("trial", trial)
        if (page := place.read(game.x.device)) is None:
            began = time.perf_counter()
            answers = defender.answers(submission.x, game.batches, seed.child(trial), blind)
            notes = {"diagnosis": dict(answers.diagnosis), "seconds": time.perf_counter() - began}
            page = place.write({"labels": answers.labels}, abstains=answers.abstains, **notes)
        if timed and not trial:
            timed(page.notes["seconds"])
        pages.append(page)
    labels = torch.stack([page.tensors["labels"] for page in pages]).expand(trials, -1)
    abstains = any(page.notes["abstains"] for page in pages)
    return entry_of(game, submission, labels, Diagnosis(**pages[0].notes["diagnosis"]), abstains)


def announce(name: str, entry: Entry, began: float) -> Entry:
    say(f"{name}: {entry.score.accuracy:.1%} ({time.perf_counter() - began:.0f} s)")
    return entry


def play(
    game: Game,
    attacks: dict[str, AttackFunction],
    seed: Seed,
    journal: Journal,
    timed: Timed | None = None,
) -> dict[str, Entry]:
    """Score V unchanged, each attack, and their combination where rule 4 allows one."""
    began, scorer = time.perf_counter(), seed.child("scorer")
    clean = scored(game, Submission(game.x), scorer, journal.at(UNCHANGED), timed=timed)
    entries = {UNCHANGED: announce("clean", clean, began)}

    def enter(name: str, attack: AttackFunction, part: float) -> None:
        began, own = time.perf_counter(), seed.child("attacker", name)
        submission = submit(game.within(part), attack, own, journal.at("attack", name))
        entries[name] = announce(name, scored(game, submission, scorer, journal.at(name)), began)

    # Under a time limit the default attack gets most of it, since the headline is usually its.
    claims = [8 if isinstance(attack, Auto) else 1 for attack in attacks.values()]
    for index, (name, attack) in enumerate(attacks.items()):
        enter(name, attack, claims[index] / sum(claims[index:]))
    masked = any("masked-gradients" in entry.submission.log.flags for entry in entries.values())
    if masked and not any(isinstance(attack, Auto) for attack in attacks.values()):
        enter(RESCUE, PRESETS["quick"], 1)  # Rule 7: stronger attacks first
    if (mixture := _combine(game, list(entries.values()))) is not None:
        # The choice saw the scores above, so it is judged on seeds of its own.
        entries[COMBINED] = scored(
            game, Submission(mixture), scorer.child(COMBINED), journal.at(COMBINED)
        )
    return entries


def _combine(game: Game, entries: list[Entry]) -> Tensor | None:
    """The best entry for each independent part, unless one entry is the best for them all."""
    if game.defender.remembers:
        return None
    part = torch.arange(len(game.x), device=game.x.device)
    if not game.defender.static:
        for index, rows in enumerate(game.batches):
            part[rows] = index
    correct = torch.stack([(entry.correct & game.scored).sum(0) for entry in entries])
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
