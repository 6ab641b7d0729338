"""A study on two Ray nodes that can't see its folder. A worker is killed, and later a whole node.

It runs itself again inside namespaces of its own, whose only network is loopback.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from project import done, results, start, write_project

ADDRESS = "127.0.0.1:6379"


def node(hidden: Path, *options: str) -> psutil.Process:
    """A Ray node that finds an empty folder at `hidden`."""
    words = "ray", "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1", *options
    hiding = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden
    started = subprocess.Popen([*hiding, *words], stdout=subprocess.PIPE, text=True)
    assert any("Ray runtime started" in line for line in started.stdout)
    return psutil.Process(started.pid)


def busy_worker(node: psutil.Process, out: Path, cells: int) -> psutil.Process:
    """One that is in the middle of a cell, once so many are done."""
    while True:
        time.sleep(0.1)
        for process in node.children(recursive=True) if done(out) >= cells else ():
            with suppress(psutil.Error):
                if "ray::_perform" in " ".join(process.cmdline()):
                    return process


if __name__ == "__main__":
    if os.getpid() != 1:
        spaces = "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        os.execvp("unshare", ["unshare", *spaces, sys.executable, __file__])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with TemporaryDirectory() as scratch, TemporaryDirectory(ignore_cleanup_errors=True) as own:
        os.environ |= {"OMP_NUM_THREADS": "1", "HOME": own, "RAY_TMPDIR": own}
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
        root = Path(scratch)
        file, far = write_project(root / "project"), root / "far"
        assert start(file, root / "near").wait() == 0

        subprocess.run(["ray", "get-auth-token", "--generate"], check=True, capture_output=True)
        head = node(root, "--head", "--include-dashboard=false")
        other = node(root, f"--address={ADDRESS}")
        run = start(file, far, "--ray", ADDRESS)
        busy_worker(head, far, 4).kill()
        print(f"Killed a worker of the head with {done(far)} cells done.", flush=True)
        busy_worker(other, far, 7)
        for process in other, *other.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        print(f"Killed the second node with {done(far)} cells done.", flush=True)
        print(f"Status {run.wait()}. Same results: {results(far) == results(root / 'near')}")
