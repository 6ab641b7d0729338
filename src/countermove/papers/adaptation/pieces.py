"""The pieces of work: models, and attacks on a game. Equal pieces are done once in a folder."""

from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from countermove import models
from countermove.attacks import Attack
from countermove.papers.adaptation.domains import Domain
from countermove.papers.reproduction import Job
from countermove.protocols import GameName
from countermove.referee import minimax
from countermove.referee.api import evaluate
from countermove.referee.attacker import Submission, submit
from countermove.referee.game import Game, set_up
from countermove.referee.options import Options
from countermove.referee.result import load_result
from countermove.referee.scoring import UNCHANGED, Entry, scored
from countermove.report.record import Score
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed, seeded
from countermove.settings import Settings
from countermove.store.files import write_whole
from countermove.store.journal import Journal
from countermove.threat import Norm
from countermove.training.api import train
from countermove.training.trained import WEIGHTS
from countermove.workers.task import Task, is_finished

Keywords = dict[str, Any]
_OUTCOME, _ATTACK, _RUN = "outcome.json", "attack", "run"


class Piece(Settings):
    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    def needs(self) -> list[Piece]:
        return []

    @abstractmethod
    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None: ...

    def folder(self, job: Job) -> Path:
        return job.folder(self.label.lower(), repr(self))

    def task(self, job: Job) -> Task:
        name = self.folder(job).name
        needs = [need.task(job) for need in self.needs]
        return Task(name, partial(self.work, job.seed.child(name)), needs)


class Network(Settings):
    name: str  # In `cm.models`
    shape: Keywords  # Its arguments

    def untrained(self) -> nn.Module:
        network: nn.Module = getattr(models, self.name)(**self.shape)
        return network


class Model(Piece):
    network: Network
    domain: Domain
    training: Keywords  # Of `cm.train`

    @property
    def label(self) -> str:
        return f"model-{self.domain.name}"

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        with seeded(seed):
            network = self.network.untrained()
        data = self.domain.rows("train")
        train(network, data, seed=seed.value, device=device, out=folder / _RUN, **self.training)

    def read(self, folder: Path) -> nn.Module:
        return models.load_weights(self.network.untrained(), folder / _RUN / WEIGHTS).eval()


class Match(Settings):
    """A game, before anyone attacks."""

    model: Model
    target: Domain
    inputs: int  # V is the first so many of the target's test split
    eps: float
    norm: Norm = "linf"
    defense: Any = None
    source: Domain | None = None
    trials: int = 1

    @property
    def label(self) -> str:
        return f"{type(self.defense).__name__ if self.defense else 'static'}-{self.target.name}"

    def data(self) -> tuple[Labelled, Labelled | None]:
        source = None if self.source is None else self.source.rows("train")
        return self.target.rows("test", 0, self.inputs), source

    def game(
        self, model: Path, device: torch.device, name: GameName | None = None, fresh: Any = None
    ) -> Game:
        (test, source), network = self.data(), self.model.read(model)
        options = Options(norm=self.norm, trials=self.trials, game=name)
        return set_up(
            network, self.defense, test, self.eps, source, fresh, None, None, device, options
        )


class Outcome(Settings):
    format: int = 1
    score: Score
    attack: str
    correct: list[float]  # For each input, the share of trials
    flags: list[str]
    others: dict[str, Score]  # An evaluation's "clean" score and its controls


class Scored(Piece):
    match: Match

    @property
    def needs(self) -> list[Piece]:
        return [self.match.model]

    def outcome(self, job: Job) -> Outcome | None:
        """None if the piece has not been run."""
        if not is_finished(folder := self.folder(job)):
            return None
        return Outcome.model_validate_json((folder / _OUTCOME).read_bytes())


class Clean(Scored):
    """No attack."""

    @property
    def label(self) -> str:
        return f"clean-{self.match.label}"

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        game = self.match.game(needs[0], device)
        entry = scored(game, Submission(game.x), seed.child("scorer"), Journal(folder))
        _keep_entry(folder, entry, UNCHANGED)


class Evaluation(Scored):
    """`cm.evaluate` itself, which leaves its result and its report in the piece's folder."""

    attacks: Any

    @property
    def label(self) -> str:
        return f"evaluate-{self.match.label}"

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        match, (test, source) = self.match, self.match.data()
        result = evaluate(
            match.model.read(needs[0]),
            match.defense,
            test=test,
            eps=match.eps,
            norm=match.norm,
            source=source,
            attacks=self.attacks,
            trials=match.trials,
            seed=seed.value,
            device=device,
            out=folder / _RUN,
        )
        _keep(
            folder,
            score=result.attacks.get(result.worst, result.clean),
            attack=result.worst,
            correct=result.predictions == result.labels,
            flags=[flag.code for flag in result.flags],
            others={"clean": result.clean, **result.controls},
        )

    def submitted(self, folder: Path, device: torch.device) -> Tensor:
        return load_result(folder / _RUN).adversarial.to(device)


class Play(Scored):
    """One attack, scored by the referee on seeds that it has not seen."""

    attack: Attack
    surrogate: Model | None = None

    @property
    def label(self) -> str:
        return f"{self.attack.name}-{self.match.label}"

    @property
    def needs(self) -> list[Piece]:
        return [self.match.model, *([self.surrogate] if self.surrogate else [])]

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        game, journal, attack = self.match.game(needs[0], device), Journal(folder), self.attack
        if self.surrogate:
            attack = attack.model_copy(update={"surrogate": self.surrogate.read(needs[1])})
        submission = submit(game, attack, seed.child("attacker"), journal.at(_ATTACK))
        _keep_entry(folder, scored(game, submission, seed.child("scorer"), journal), attack.name)

    def submitted(self, folder: Path, device: torch.device) -> Tensor:
        submission = Submission.kept(Journal(folder).at(_ATTACK), device)
        assert submission is not None
        return submission.x


class Rematch(Scored):
    """The inputs of an earlier play, against the defense of `match`."""

    first: Play

    @property
    def label(self) -> str:
        return f"rematch-{self.match.label}"

    @property
    def needs(self) -> list[Piece]:
        return [self.match.model, self.first]

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        game, u = self.match.game(needs[0], device), self.first.submitted(needs[1], device)
        entry = scored(game, Submission(u), seed.child("scorer"), Journal(folder))
        _keep_entry(folder, entry, self.first.attack.name)


class Minimax(Scored):
    """Definition 3. The first attacker's move is taken from a maximin game, since it is the same
    move. The second attacker gets as many fresh inputs, from those that follow V."""

    first: Play | Evaluation | None  # None leaves U clean
    second: Attack

    @property
    def label(self) -> str:
        return f"minimax-{self.match.label}"

    @property
    def needs(self) -> list[Piece]:
        return [self.match.model, *([self.first] if self.first else [])]

    def work(self, seed: Seed, folder: Path, device: torch.device, *needs: Path) -> None:
        match = self.match
        fresh = match.target.rows("test", match.inputs, 2 * match.inputs)
        game = match.game(needs[0], device, "minimax", fresh)
        u = Submission(self.first.submitted(needs[1], device) if self.first else game.x)
        frozen = minimax.frozen_trials(game, u.x, seed)
        entry = minimax.second_move(frozen, u, self.second, seed, Journal(folder), game.deadline)
        _keep_entry(folder, entry, self.second.name if self.first else minimax.CLEAN_U)


def _keep_entry(folder: Path, entry: Entry, attack: str) -> None:
    flags = sorted(entry.submission.log.flags)
    _keep(folder, entry.correct, score=entry.score, attack=attack, flags=flags, others={})


def _keep(folder: Path, correct: Tensor, **rest: Any) -> None:
    outcome = Outcome(correct=correct.cpu().double().mean(0).tolist(), **rest)
    write_whole(folder / _OUTCOME, outcome.model_dump_json().encode())
