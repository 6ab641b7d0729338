"""The time that an attacker has left. Without `time_limit` it never runs out."""

import time
from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Deadline:
    at: float = inf

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    def passed(self) -> bool:
        return time.monotonic() >= self.at

    def share(self, part: float) -> Deadline:
        """For work that may use this `part` of what is left."""
        now = time.monotonic()
        return Deadline(now + part * (self.at - now))
