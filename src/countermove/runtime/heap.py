"""glibc hands a step's activations back to the system, and the next step faults them in again page
by page. That can take longer than the arithmetic."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for its settings
_SETTLED = 2**25  # Where glibc moves the second by itself, and half of where it moves the first
_KEPT = 2**30
_mallopt = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else lambda *_: 0
_depth = 0


@contextmanager
def reused_heap() -> Iterator[None]:
    """Keep freed memory for the next step, until the outermost such scope ends."""
    global _depth
    _depth += 1
    try:
        _mallopt(_MMAP_THRESHOLD, _SETTLED)
        _mallopt(_TRIM_THRESHOLD, _KEPT)
        yield
    finally:
        _depth -= 1
        if not _depth:
            _mallopt(_TRIM_THRESHOLD, 2 * _SETTLED)
