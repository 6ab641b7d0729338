"""A study that is killed ten times, that fills its disk, and that is run twice at once.

The small disk is a tmpfs, so run it as: unshare --map-root-user --mount python faults.py
Arguments choose trials by name.
"""

import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from project import done, results, start, write_project


def killed(file: Path, out: Path, seconds: float, *options: str) -> str:
    """Each kill comes at a random moment of the work, after the imports."""
    counts, moments = [], random.Random(0)
    for _ in range(10):
        begun = (out / ".inputs").stat().st_mtime_ns if (out / ".inputs").exists() else None
        run = start(file, out, *options)
        while not (out / ".inputs").exists() or (out / ".inputs").stat().st_mtime_ns == begun:
            assert run.poll() is None, "The study ended before it could be killed"
            time.sleep(0.01)
        time.sleep(moments.uniform(0, seconds))
        run.kill()
        assert run.wait() == -9
        counts.append(done(out))
    assert start(file, out, *options).wait() == 0
    return f"cells done at each kill: {counts}"


def filled(file: Path, out: Path) -> str:
    out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", out], check=True)
    states = []
    for size in "16k", "120k", "400k", "900k", "3m", "1g":
        subprocess.run(["mount", "-o", f"remount,size={size}", out], check=True)
        states.append(f"{size}: status {start(file, out).wait()}, {done(out)} done")
    return "; ".join(states)


def twice(file: Path, out: Path) -> str:
    runs = [start(file, out) for _ in range(2)]
    return f"statuses {sorted(run.wait() for run in runs)}"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        file, began = write_project(root / "project"), time.perf_counter()
        assert start(file, root / "calm").wait() == 0
        seconds, calm = (time.perf_counter() - began) / 7, results(root / "calm")
        trials = {
            "killed": lambda out: killed(file, out, seconds),
            "killed, with a worker": lambda out: killed(file, out, 2 * seconds, "--workers=1"),
            "two at once": lambda out: twice(file, out),
            "full disk": lambda out: filled(file, out),
        }
        for name in sys.argv[1:] or trials:
            story = trials[name](root / name)
            print(f"{name}: {story}. Same results: {results(root / name) == calm}", flush=True)
        subprocess.run(["umount", "--quiet", root / "full disk"])
