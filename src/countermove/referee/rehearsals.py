"""The attacker's own runs of the defense on one batch. A resumed run gets them from the journal."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from countermove.attacks.diary import Log
from countermove.protocols import Learner, OffersUpdates, Unrolled
from countermove.referee.defender import Defender, Move
from countermove.runtime.predictor import Predictor, table_of
from countermove.runtime.second_order import twice_differentiable
from countermove.runtime.seeds import Seed, seeded
from countermove.store.journal import Journal, Page
from countermove.store.twins import tensors_in, twin_of

_BYTES_A_SECOND = 2**26  # Weights are kept only if writing them is quicker than making them again


@dataclass
class Rehearsals:
    defender: Defender
    states: Sequence[Any]  # Runs take them in turn. All else starts from the first
    seed: Seed
    journal: Journal
    log: Log
    count: int = 0
    template: Predictor | None = None  # A predictor from this process, to pour kept weights into

    @property
    def remembers(self) -> bool:
        return self.defender.remembers

    @property
    def histories(self) -> int:
        return len(self.states)

    @property
    def offers_updates(self) -> bool:
        return isinstance(self.defender.defense, OffersUpdates)

    def run(self, batch: Tensor, fixed: int | None) -> tuple[Predictor, Tensor, Tensor]:
        self.count += 1
        journal = self.journal.at("run", self.count)
        seed = self.seed.child(*(("run", self.count) if fixed is None else ("fixed", fixed)))
        page = journal.read(batch.device)
        if page and (twin := self._restored(page, batch, seed)):
            self.log.seconds += page.notes["seconds"]
            return twin, page.tensors["order"], page.tensors["logits"]
        began = time.perf_counter()
        state = self.states[(self.count if fixed is None else fixed) % self.histories]
        move = self.defender.move(batch.detach(), state, seed)
        if journal.folder is not None:
            self.template = move.predictor
            if page is None:
                _keep(move, journal, time.perf_counter() - began)
        return move.predictor, move.order, move.logits

    def stream(self, batches: Sequence[Tensor]) -> Tensor:
        state = self.states[0]
        for left, batch in zip(reversed(range(len(batches))), batches, strict=True):
            move = self.defender.move(batch.detach(), state, self.seed.child("stream", left))
            state = move.state
        return move.logits

    def answer(self, batch: Tensor) -> object:
        with torch.enable_grad(), twice_differentiable():  # It may keep its update's graph
            predictor, _ = self.defender.adapt(batch, self.states[0])
        return predictor(batch)

    def learner(self, batch: Tensor, steps: int) -> Learner:
        learner: Learner = self.defender.offer("learner", batch, self.states[0], steps)
        return learner

    def unrolled(self, batch: Tensor) -> Unrolled:
        unrolled: Unrolled = self.defender.offer("unrolled", batch, self.states[0])
        return twice_differentiable()(unrolled)

    def _restored(self, page: Page, batch: Tensor, seed: Seed) -> Predictor | None:
        """The kept predictor, provided that it gives the kept logits to the last bit."""
        if self.template is None:
            return None
        order, weights = page.tensors["order"], range(len(page.tensors) - 2)
        with suppress(Exception), seeded(seed):  # It is of another make, or can't be copied
            twin: Predictor = twin_of(self.template, [page.tensors[str(i)] for i in weights])
            logits = table_of(twin, batch[order].to(self.defender.subject.dtype))
            if logits.equal(page.tensors["logits"][order]):
                return twin
        return None


def _keep(move: Move, journal: Journal, seconds: float) -> None:
    weights = tensors_in(move.predictor)
    if sum(weight.nbytes for weight in weights) <= 2**20 + seconds * _BYTES_A_SECOND:
        named = {str(index): weight for index, weight in enumerate(weights)}
        journal.write(named | {"order": move.order, "logits": move.logits}, seconds=seconds)
