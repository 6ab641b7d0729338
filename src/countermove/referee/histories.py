"""The states that an attacker grows for itself, since a random defense's real one is secret."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from countermove.referee.defender import Defender
from countermove.runtime.seeds import Seed
from countermove.store.fingerprint import alike

_ROUNDING = 0.01  # Of a tensor's length. The order of the rows changes it less


@dataclass
class Histories:
    """One state while luck plays no part in it, and from then on the `most` that are wanted.
    A batch that is fitted to a single random state may fail on most others."""

    defender: Defender
    most: int
    states: list[Any] = field(default_factory=lambda: [None])

    def advance(self, batch: Tensor, seed: Seed) -> int:
        """Show `batch` to each. Returns the number of runs of the defense."""

        def grown(index: int) -> Any:
            state, own = self.states[index % len(self.states)], seed.child(index) if index else seed
            return self.defender.move(batch, state, own).state

        # What is drawn once and for all is drawn at the start, and two such draws may well agree.
        count = self.most if self.states[0] is None or self.states[1:] else min(self.most, 2)
        states = [grown(index) for index in range(count)]
        if not self.states[1:] and all(alike(states[0], each, _ROUNDING) for each in states[1:]):
            self.states = states[:1]
            return count
        self.states = states + [grown(index) for index in range(count, self.most)]
        return self.most
