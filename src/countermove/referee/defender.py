"""Running the defense. It sees shuffled rows and no labels, and all it is given is a copy."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from countermove.errors import InputError, RuleError
from countermove.progress import track
from countermove.protocols import Defense, Diagnosis, Rows
from countermove.referee.model import Subject
from countermove.runtime.copies import private_copy
from countermove.runtime.predictor import Abstention, Labelled, Predictor, as_table, labels_of
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.traits import traits_of

REJECTED = -2  # Users get -1, as for NaN. But only a rejection can count as a success
_GROUP_VALUES = 2**21  # Independent rows are predicted in groups of this many numbers


def takes_state(defense: Defense | None) -> bool:
    """Whether the defense has memory. Refuses what can't be called as a defense."""
    if defense is None:
        return False
    if isinstance(defense, type):
        raise InputError(f"Pass {defense.__name__}() as the defense, not the class itself.")
    try:
        signature = inspect.signature(
            defense.forward if isinstance(defense, nn.Module) else defense
        )
        stateful = "state" in signature.parameters
        signature.bind(None, None, None, **({"state": None} if stateful else {}))
    except TypeError, ValueError:
        raise InputError(
            "A defense is None, an object such as cm.defenses.Tent(), or a function of "
            f"(model, x, source) that may also take state. This {type(defense).__name__} is not."
        ) from None
    return stateful


class ReadsLiveBatch(Exception):
    """The predictor adapts to whatever it is given, so it can't be blinded."""


@dataclass(frozen=True)
class Move:
    """The defense's answer to one batch."""

    predictor: Predictor
    order: Tensor  # The private order in which it saw the rows
    logits: Tensor  # In the order of the batch as submitted. If it abstains, its doubt comes last
    state: Any


@dataclass(frozen=True)
class Answers:
    """The defense's answers to all the batches, in the caller's order."""

    labels: Tensor  # -1 where the output was NaN, and REJECTED where the defense abstained
    confidence: Tensor
    diagnosis: Diagnosis  # Of the last batch
    abstains: bool


@dataclass(frozen=True)
class Defender:
    subject: Subject
    defense: Defense | None
    source: Labelled | None
    remembers: bool  # Whether state passes from batch to batch

    @cached_property
    def stateful(self) -> bool:
        return takes_state(self.defense)

    @property
    def independent(self) -> bool:
        """Whether nothing at all depends on the batch."""
        return self.defense is None and not self.subject.traits.coupled

    @property
    def static(self) -> bool:
        return self.defense is None and self.subject.traits.static

    def source_copy(self) -> Labelled | None:
        if self.source is None:
            return None
        # Copy on write: D is large, and most defenses only read it.
        return torch._lazy_clone(self.source[0]), torch._lazy_clone(self.source[1])

    def move(self, batch: Tensor, state: Any, seed: Seed, shown: Tensor | None = None) -> Move:
        """Adapt to `batch`, or to `shown` in its place, and predict `batch`."""
        order = seed.child("rows").permutation(len(batch)).to(batch.device)
        rows = batch[order].to(self.subject.dtype)
        with seeded(seed.child("defense")), torch.enable_grad():
            predictor, state = self.adapt(rows if shown is None else shown, state)
            if shown is not None and traits_of(predictor, shown).coupled:
                raise ReadsLiveBatch
            logits = self._predict(predictor, rows)
        return Move(predictor, order, logits[order.argsort()], state if self.remembers else None)

    def moves(
        self, x: Rows, batches: Sequence[Tensor], seed: Seed, blind: bool = False
    ) -> Iterator[tuple[Tensor, Move]]:
        """Play the batches in turn. A `blind` defense is shown source inputs in their place."""
        state = None
        for index, rows in enumerate(track(batches, "batches")):
            shown = self.source_inputs(len(rows), seed.child(index, "blind")) if blind else None
            move = self.move(x[rows].to(rows.device), state, seed.child(index), shown)
            state = move.state
            yield rows, move

    def answers(
        self, x: Rows, batches: Sequence[Tensor], seed: Seed, blind: bool = False
    ) -> Answers:
        device = batches[0].device
        labels = torch.empty(len(x), dtype=torch.long, device=device)
        confidence = torch.empty(len(x), device=device)
        if self.independent:
            size = max(_GROUP_VALUES // x[batches[0][:1]].numel(), 4)
            batches = torch.arange(len(x), device=device).split(size)
        abstains = False
        for rows, move in self.moves(x, batches, seed, blind):
            labels[rows] = self.labels_in(move)
            confidence[rows] = move.logits[:, : self.subject.classes].softmax(1).amax(1).float()
            abstains |= move.logits.shape[1] > self.subject.classes
        diagnosis = getattr(move.predictor, "diagnosis", None)
        diagnosis = diagnosis if isinstance(diagnosis, Diagnosis) else Diagnosis()
        return Answers(labels, confidence, diagnosis, abstains)

    def labels_in(self, move: Move) -> Tensor:
        logits, doubt = move.logits.tensor_split([self.subject.classes], 1)
        return labels_of(logits).masked_fill((doubt > 0).any(1), REJECTED)

    def source_inputs(self, count: int, seed: Seed) -> Tensor:
        assert self.source is not None
        pool = seed.permutation(len(self.source[0]))
        return self.source[0][pool[torch.arange(count) % len(pool)]]

    def offer(self, method: str, batch: Tensor, state: Any, *more: Any) -> Any:
        """Call one of the defense's protocol methods, on copies as ever."""
        offered = getattr(private_copy(self.defense, "the defense"), method)
        return offered(*self._arguments(batch), *more, **self._memory(state))

    def _arguments(self, x: Tensor) -> tuple[nn.Module, Tensor, Labelled | None]:
        return self.subject.copy(), x.to(self.subject.dtype, copy=True), self.source_copy()

    def _memory(self, state: Any) -> dict[str, Any]:
        return {"state": private_copy(state, "the state")} if self.stateful else {}

    def adapt(self, x: Tensor, state: Any) -> tuple[Predictor, Any]:
        if self.defense is None:
            return self.subject.copy(), None
        # A callable object could keep notes on itself, so it is copied too.
        defense = private_copy(self.defense, "the defense")
        answer = defense(*self._arguments(x), **self._memory(state))
        if self.stateful:
            if not isinstance(answer, tuple | list) or len(answer) != 2:
                raise RuleError("A defense that takes state must return (predictor, state).")
            answer, state = answer
        if not callable(answer):
            raise RuleError(
                "A defense must return a module or a function from a batch to logits, not a "
                f"{type(answer).__name__}. To return state as well, take a keyword `state`."
            )
        return answer, state

    def _predict(self, predictor: Predictor, x: Tensor) -> Tensor:
        tables = []
        for part in x.split(self.subject.chunk) if self.independent else [x]:
            output = predictor(part.clone())
            tables.append(as_table(output, part).detach())
        classes = tables[0].shape[1] - isinstance(output, Abstention)
        if classes != self.subject.classes:
            raise RuleError(
                f"The defense predicts {classes} classes, the model {self.subject.classes}."
            )
        return torch.cat(tables)
