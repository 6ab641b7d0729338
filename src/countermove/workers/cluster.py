"""Tasks on Ray. Files go out and folders come back as objects, so no disk need be shared."""

import logging
import os
import shutil
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from countermove.errors import InputError
from countermove.runtime.device import Device
from countermove.store.files import write_whole
from countermove.workers.task import RETRIES, Failure, Task, carried, mirror, perform

LOCAL = "local"
Bundle = dict[str, bytes]  # A folder's files by relative path, or one file under "."


class Cluster:
    slots = float("inf")  # Ray decides what runs when

    def __init__(self, ray: Any, device: Device, sharing: int) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpu = any(node.get("GPU") for node in nodes)
        self.device = "cuda" if device is None and has_gpu else str(device or "cpu").split(":")[0]
        if self.device not in ("cpu", "cuda") or (self.device == "cuda" and not has_gpu):
            raise InputError(f"The Ray cluster has no device {device}. Use cpu, or leave it out.")
        self.threads = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else 1
        self.remote = ray.remote(
            # An autoscaler's head node may have no cores, and a task too big for any never starts.
            num_cpus=min(self.threads, max(1, *(node.get("CPU", 0) for node in nodes))),
            num_gpus=1 / sharing if self.device == "cuda" else 0,
            max_retries=RETRIES,
        )(_perform)
        self.ray = ray
        self.sent: dict[Path, Any] = {}

    def start(self, task: Task, folder: Path, needs: list[Path]) -> Future[Any]:
        paths = [*task.files, *needs]
        for path in paths:
            if path not in self.sent:
                self.sent[path] = self.ray.put(_packed(path))
        setup = self.device, self.threads, version("countermove")
        bundles = (self.sent[path] for path in paths)
        reference = self.remote.remote(task.work, folder, needs, setup, paths, *bundles)
        return reference.future()  # type: ignore[no-any-return]

    def finish(self, future: Future[Failure | Bundle], folder: Path) -> Failure | None:
        try:
            if isinstance(outcome := future.result(), Failure):
                return outcome
            arriving = folder.with_name(f".{folder.name}.partial")
            shutil.rmtree(arriving, ignore_errors=True)
            _unpack(outcome, arriving)
            shutil.rmtree(folder, ignore_errors=True)  # What a local run had begun
            arriving.replace(folder)
        except (self.ray.exceptions.RayError, InputError, OSError) as error:
            return Failure.of(error)
        return None


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`, connected. A connection that the caller has made is used and left open."""
    try:
        ray = import_module("ray")
    except ImportError:
        raise InputError("Install countermove's ray extra, or: pip install ray") from None
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        if address == LOCAL:
            stack.enter_context(_kept_to_this_machine())
        elif address != "auto":
            _check_answers(address)
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Ray can't be used at {address}: {error}") from error
        yield ray


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    # Despite its name, the first variable is what makes Ray take the loopback address on Linux too.
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with include_dashboard=False this process starts, and asks which cloud it is in.
        patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        yield


def _check_answers(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None


def _perform(
    work: Callable[..., object],
    folder: Path,
    needs: list[Path],
    setup: tuple[str, int, str],
    paths: list[Path],
    *bundles: Bundle,
) -> Failure | Bundle:
    device, threads, wanted = setup
    if (found := version("countermove")) != wanted:
        return Failure(f"A node has countermove {found}, not {wanted}.", bad_input=True)
    torch.set_num_threads(threads)
    with TemporaryDirectory(prefix="countermove-") as scratch:
        mirror.set(Path(scratch))
        for path, bundle in zip(paths, bundles, strict=True):
            _unpack(bundle, carried(path))
        failure = perform(work, carried(folder), device, *map(carried, needs))
        return failure or _packed(carried(folder))


def _packed(path: Path) -> Bundle:
    if path.is_file():
        return {".": path.read_bytes()}
    bundle: Bundle = {}
    for place, folders, files in os.walk(path, followlinks=True):
        within = Path(place).relative_to(path)
        bundle |= {f"{(within / name).as_posix()}/": b"" for name in folders}  # An empty class
        bundle |= {(within / name).as_posix(): Path(place, name).read_bytes() for name in files}
    return bundle


def _unpack(bundle: Bundle, path: Path) -> None:
    for name, data in bundle.items():
        if name.endswith("/"):
            (path / name).mkdir(parents=True, exist_ok=True)
        else:
            write_whole(path / name, data)
