"""Separate streams of randomness from one seed, and a scope that leaves the caller's alone."""

import hashlib
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

# Where there is no driver, torch searches for it again at every call.
_gpus, _accelerated = cache(torch.cuda.device_count), cache(torch.accelerator.is_available)


@dataclass(frozen=True)
class Seed:
    """A node in a tree of seeds. A child is a hash, so it gives away no parent or sibling."""

    value: int

    @classmethod
    def secret(cls) -> Seed:
        return cls(secrets.randbits(63))

    def child(self, *names: str | int) -> Seed:
        digest = hashlib.sha256(repr((self.value, *names)).encode()).digest()
        return Seed(int.from_bytes(digest[:8]) >> 1)

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.value)

    def permutation(self, count: int) -> torch.Tensor:
        return torch.randperm(count, generator=self.generator())


@contextmanager
def seeded(seed: Seed) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and `random`, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=range(_gpus())):
        try:
            random.seed(seed.value)
            np.random.seed(seed.value % 2**32)
            # The general call takes milliseconds, to queue seeds for devices that aren't there.
            seeder = torch if _accelerated() else torch.default_generator
            seeder.manual_seed(seed.value)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
