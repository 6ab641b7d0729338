"""A study on a real Ray, inside a network namespace that has nothing but loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from conftest import refusal
from test_studies import BASE, MINE, write_project, written

import countermove as cm

ISOLATED = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"
# The first worker to get here dies. It also shows that its files are copies.
DEADLY = """
import os, pathlib
def deadly(view):
    if (mark := os.environ.get("MARK")) and not os.path.exists(mark):
        pathlib.Path(mark).write_text(__file__)
        os.kill(os.getpid(), 9)
    return view.ball.sample(view.generator)
"""


def can_isolate():
    try:
        return not subprocess.run([*ISOLATED, "true"], capture_output=True).returncode
    except FileNotFoundError:
        return False


@pytest.mark.skipif(not can_isolate(), reason="It needs Linux's unshare and ip")
def test_ray_gives_the_local_results_though_a_worker_dies(tmp_path):
    home, mark = write_project(tmp_path / "project"), tmp_path / "mark"
    (home / "mine.py").write_text(MINE + DEADLY)
    grid = 'eps = 2\ndefense = ["none", "mine.py:adapt"]\nattacks = "pgd,mine.py:deadly"\n'
    file = written(home, BASE + grid + f"weights = {json.dumps(str(home / 'linear.pt'))}")
    words = sys.executable, "-m", "countermove", "study", file, "--ray", "--json", "--out", "far"
    with TemporaryDirectory() as scratch:  # Ray's sockets need a short path
        own = {"MARK": str(mark), "HOME": scratch, "RAY_TMPDIR": scratch, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [*ISOLATED, *words], cwd=tmp_path, env=os.environ | own, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert not Path(mark.read_text()).is_relative_to(home)
    local = cm.studies.run(file, tmp_path / "near").rows
    for far, near in zip(json.loads(done.stdout), local, strict=True):
        assert far | {"attack_seconds": 0} == near | {"attack_seconds": 0}
        results = (cm.load_result(tmp_path / side / far["folder"]) for side in ("far", "near"))
        assert next(results).adversarial.equal(next(results).adversarial)


def test_a_bad_address_is_refused(tmp_path):
    file = written(write_project(tmp_path / "project"), BASE + "eps = 1")
    assert "HOST:PORT" in refusal("study", file, "--ray=nonsense", "--out", tmp_path / "out")
