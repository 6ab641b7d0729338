"""Rule 6: the figures that say what a robust accuracy is owed to."""

import time

from countermove.attacks import AttackFunction
from countermove.progress import silent
from countermove.referee.attacker import Submission
from countermove.referee.defender import ReadsLiveBatch
from countermove.referee.game import Game
from countermove.referee.minimax import frozen_trials, second_move
from countermove.referee.model import Subject
from countermove.referee.scoring import Entry, announce, play, scored, worst
from countermove.report.record import Score
from countermove.runtime.predictor import Rejecting
from countermove.runtime.seeds import Seed
from countermove.store.journal import Journal


def controls_of(
    game: Game, headline: Entry, attack: AttackFunction, seed: Seed, journal: Journal
) -> dict[str, Score]:
    """`attack` is the default one, which the static model must face."""
    if game.defender.defense is None:
        return {}
    began = time.perf_counter()
    with silent():
        static = game.undefended(_with_same_rule(game, headline, seed))
        part = 1 / 2 if game.name == "minimax" else 1  # There the blind control is attacked too
        entries = play(static.within(part), {"static": attack}, seed, journal.at("static"))
    controls = {"static": announce("static control", entries[worst(entries)], began).score}
    began = time.perf_counter()
    if (blind := _blind(game, headline, attack, seed, journal.at("blind"))) is not None:
        controls["blind"] = announce("blind control", blind, began).score
    return controls


def _with_same_rule(game: Game, headline: Entry, seed: Seed) -> Subject | None:
    """F under the defense's rejection rule, if it has one that can be taken apart."""
    if headline.score.rejected is None:
        return None
    defender, x = game.defender, game.x[game.batches[0]]
    predictor = defender.move(x, None, seed.child("rule")).predictor
    if not isinstance(predictor, Rejecting):
        return None
    return Subject.of(Rejecting(defender.subject.copy(), predictor.rule), x)


def _blind(
    game: Game, headline: Entry, attack: AttackFunction, seed: Seed, journal: Journal
) -> Entry | None:
    defender = game.defender
    if defender.source is None:
        return None
    if game.name == "minimax":
        shown = Submission(defender.source_inputs(len(game.x), seed.child("blind")))
        frozen = frozen_trials(game, shown.x, seed)
        return second_move(frozen, shown, attack, seed, journal, game.deadline)
    same = Submission(headline.submission.x)
    try:
        return scored(game, same, seed.child("scorer"), journal, blind=True)
    except ReadsLiveBatch:
        return None
