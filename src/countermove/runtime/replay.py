"""CUDA graphs. A small network keeps a GPU waiting for Python, so its step is recorded once and
then replayed. Otherwise, and unless they are asked for, the work is simply called."""

import gc
import os
import random
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from countermove.runtime.device import total_memory

Work = Callable[..., tuple[Tensor, ...]]

_MEMORY_SHARE = 0.25  # Work that allocates more than this in all keeps the GPU busy by itself
_PLAIN_CALLS = 2  # With each shape, before a watched call and then the recording
_turn = threading.RLock()  # The graphs share their scratch memory
_inside = threading.local()


def replays(x: Tensor) -> bool:
    """Graphs stay off by default until tests/test_gpu.py has passed on a GPU."""
    return x.is_cuda and os.environ.get("COUNTERMOVE_CUDA_GRAPHS") == "1"


class Replayed:
    """`work`, a function of tensors that gives float tensors. It may update others in place.

    A replay runs no Python. So work is never recorded if it waits for the GPU, draws random numbers
    on the CPU, or changes what `watch` returns.
    """

    def __init__(self, work: Work, watch: Callable[[], object] = tuple) -> None:
        self.work, self.watch, self.refused = work, watch, False
        self.calls = Counter[object]()
        self.graphs: dict[object, _Graph] = {}

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self.refused or not (inputs and replays(inputs[0])) or getattr(_inside, "work", False):
            return self.work(*inputs)
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        with _turn, torch.cuda.device(inputs[0].device):
            if shapes in self.graphs:
                return self.graphs[shapes](inputs)
            self.calls[shapes] += 1
            if self.calls[shapes] <= _PLAIN_CALLS:
                return self.work(*inputs)
            with _aside(inputs[0].device):
                outputs = self._watched(inputs)
                if not self.refused and (graph := _record(self.work, inputs)):
                    self.graphs[shapes] = graph
            self.refused = shapes not in self.graphs
            return outputs

    def _watched(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        before, mode = (self.watch(), _cpu_randomness()), torch.cuda.get_sync_debug_mode()
        allowed = _allocated_so_far() + _MEMORY_SHARE * total_memory(inputs[0].device)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self.work(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waited = any("called a synchronizing" in str(warning.message) for warning in caught)
        changed = before != (self.watch(), _cpu_randomness())
        self.refused = waited or changed or _allocated_so_far() > allowed
        return outputs


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]

    def __call__(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        for slot, value in zip(self.inputs, inputs, strict=True):
            slot.copy_(value.detach())
        self.graph.replay()
        # Another graph may write over the originals. This copies them all in one launch.
        return tuple(torch._foreach_mul(self.outputs, 1))


def _record(work: Work, inputs: tuple[Tensor, ...]) -> _Graph | None:
    device, slots = inputs[0].device, [tensor.detach().clone() for tensor in inputs]
    graph, pool = torch.cuda.CUDAGraph(), _keeper(device).pool()
    try:
        with _capturing(graph, pool):
            outputs = work(*slots)
    except RuntimeError:  # It does what a graph can't hold, and torch is left half in the capture
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(device.index, pool)
        _keeper.cache_clear()
        _keeper(device)  # A capture that ends well puts the generator right
        return None
    return _Graph(graph, slots, outputs)


@cache
def _keeper(device: torch.device) -> torch.cuda.CUDAGraph:
    """A graph that keeps the shared memory pool alive."""
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph, torch.cuda.graph_pool_handle()):
        torch.zeros(1, device=device)
    return graph


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: torch.cuda._POOL_HANDLE) -> Iterator[None]:
    # Not torch.cuda.graph, which empties the allocator's cache every time.
    with ExitStack() as stack:
        if gc.isenabled():  # Freeing an old graph would spoil the recording
            gc.disable()
            stack.callback(gc.enable)
        graph.capture_begin(pool, capture_error_mode="thread_local")
        stack.callback(graph.capture_end)
        yield


_stream_for = cache(torch.cuda.Stream)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """Recording needs a stream of its own, and nothing inside may start a recording too."""
    stream = _stream_for(device)
    torch.cuda.synchronize(device)
    _inside.work = True
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        _inside.work = False
        stream.synchronize()


def _allocated_so_far() -> int:
    return int(torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["allocated"])


def _cpu_randomness() -> object:
    numpy = np.random.get_state(legacy=False)["state"]
    torchs = torch.get_rng_state().numpy().tobytes()
    return random.getstate(), numpy["pos"], numpy["key"].tobytes(), torchs
