"""The semi-supervised minimax game (Definition 3). One attacker writes U, and the defense adapts
and is frozen. A second attacker then gets that very model, and fresh inputs."""

import time
from dataclasses import replace

import torch
from torch import Tensor

from countermove.attacks import AttackFunction
from countermove.attacks.diary import Log
from countermove.progress import track
from countermove.protocols import Diagnosis
from countermove.referee.attacker import Submission, submit
from countermove.referee.game import Game
from countermove.referee.model import Subject
from countermove.referee.scoring import UNCHANGED, Entry, Timed, announce, entry_of
from countermove.runtime.clock import Deadline
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.statistics import FrozenStatistics
from countermove.store.journal import Journal

CLEAN_U = "clean-u"


def frozen_game(game: Game, u: Tensor, seed: Seed) -> Game:
    """Adapt to `u`, and return the classic game on the fresh inputs against the frozen result."""
    for _, move in game.defender.moves(u, game.batches, seed):
        predictor = move.predictor
    dtype = game.defender.subject.dtype
    with seeded(seed.child("freeze")):
        shuffled = u[torch.randperm(len(u))].to(dtype)
        frozen = FrozenStatistics(predictor, shuffled)
        return game.undefended(Subject.of(frozen, shuffled))


def moves_of(
    attack: AttackFunction, default: AttackFunction
) -> tuple[AttackFunction | None, AttackFunction]:
    """The two attackers. An attack on one model is the second, and any other the first."""
    return (attack, default) if getattr(attack, "adaptive", True) else (None, attack)


def first_move(
    game: Game, attack: AttackFunction | None, seed: Seed, journal: Journal
) -> Submission:
    if attack is None or game.defender.defense is None:
        return Submission(game.x)
    return submit(game, attack, seed, journal.at("first"))


def second_move(
    frozen: list[Game],
    first: Submission,
    attack: AttackFunction | None,
    seed: Seed,
    journal: Journal,
    deadline: Deadline,
) -> Entry:
    """Attack each trial's frozen model. The inputs kept are those of the lowest, listed first."""
    log, answers, batches = Log(), [], []
    log.add(replace(first.log, flags=first.log.flags & {"time-limit"}, stages={}))
    for trial, game in enumerate(track(frozen, "trials")):
        x = game.x
        if attack is not None:
            own = seed.child("attacker", "second", trial)
            timed = replace(game, deadline=deadline.share(1 / (len(frozen) - trial)))
            submission = submit(timed, attack, own, journal.at("second", trial))
            x = submission.x
            log.add(submission.log, share=1 / len(frozen))
        batches.append(x)
        answers.append(
            game.defender.answers(x, game.batches, seed.child("scorer", "second", trial))
        )
    labels = torch.stack([each.labels for each in answers])
    touched, abstains = torch.stack(list(map(game.touched, batches))), answers[0].abstains

    def listed_from(trial: int) -> Entry:
        submission, shift = Submission(batches[trial], log, first.rounds), -trial
        return entry_of(
            game, submission, labels.roll(shift, 0), Diagnosis(), abstains, touched.roll(shift, 0)
        )

    return listed_from(int(listed_from(0).correct.sum(1).argmin()))


def frozen_trials(game: Game, u: Tensor, seed: Seed) -> list[Game]:
    trials = track(range(game.options.trials), "adapting")
    return [frozen_game(game, u, seed.child("scorer", trial)) for trial in trials]


def play_minimax(
    game: Game,
    attacks: dict[str, AttackFunction],
    default: AttackFunction,
    seed: Seed,
    journal: Journal,
    timed: Timed,
) -> dict[str, Entry]:
    """Score no attack at all, a clean U against the second attacker, and then each attack."""
    began, clean = time.perf_counter(), Submission(game.x)
    on_clean = frozen_trials(game, game.x, seed)
    timed((time.perf_counter() - began) / len(on_clean))
    unchanged = second_move(on_clean, clean, None, seed, journal, game.deadline)
    entries = {UNCHANGED: announce("clean", unchanged, began)}
    pairs = {name: moves_of(attack, default) for name, attack in attacks.items()}
    if any(first is not None for first, _ in pairs.values()):
        pairs = {CLEAN_U: (None, default), **pairs}
    for index, (name, (first, second)) in enumerate(pairs.items()):
        began, pages = time.perf_counter(), journal.at(name)
        turn = game.within(1 / (len(pairs) - index))
        u = first_move(turn.within(1 / 2), first, seed.child("attacker", name), pages)
        frozen = on_clean if first is None else frozen_trials(game, u.x, seed)
        entry = second_move(frozen, u, second, seed, pages, turn.deadline)
        entries[name] = announce(name, entry, began)
    return entries
