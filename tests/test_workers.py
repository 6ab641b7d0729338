"""Tasks with needs, in this process and in local workers."""

import subprocess
import sys

import torch

from countermove.workers import Place, Task, run_tasks


def draw(folder, device, *needs):
    total = sum(float((need / "value").read_text()) for need in needs)
    (folder / "value").write_text(str(total + float(torch.rand(()))))


def fail(folder, device):
    raise KeyError("lost")


def values(root):
    return {path.parent.name: float(path.read_text()) for path in root.glob("*/value")}


def test_needs_come_first_and_a_failure_spreads_only_to_what_needs_it(tmp_path):
    a, bad = Task("a", draw), Task("bad", fail)
    tasks = [Task("orphan", draw, [a, bad]), Task("b", draw, [a, a])]
    ended = dict(run_tasks(tasks, tmp_path, Place()))
    assert ended["a"] is ended["b"] is None
    assert ended["orphan"].message == ended["bad"].message == "KeyError: 'lost'"
    found = values(tmp_path)
    assert set(found) == {"a", "b"}
    assert 0 < found["b"] - 2 * found["a"] < 1
    assert dict(run_tasks([Task("a", fail)], tmp_path, Place())) == {"a": None}


def test_a_task_draws_the_same_numbers_whatever_ran_before(tmp_path):
    a, b = Task("a", draw), Task("b", draw)
    list(run_tasks([a, b], tmp_path / "one", Place()))
    list(run_tasks([b, a], tmp_path / "two", Place()))
    assert values(tmp_path / "one") == values(tmp_path / "two")
    assert len(set(values(tmp_path / "one").values())) == 2


SCRIPT = """
import os, signal, torch
from pathlib import Path
from countermove.workers import Place, Task, run_tasks

def draw(folder, device, *needs):
    total = sum(float((need / "value").read_text()) for need in needs)
    (folder / "value").write_text(str(total + float(torch.rand(()))))

def die_once(folder, *more):
    print("noise")
    if not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    draw(folder, *more)

print(dict(run_tasks([Task("b", die_once, [Task("a", draw)])], Path("far"), Place(workers=2))))
"""


def test_workers_serve_a_script_with_no_main_guard_and_outlive_a_death(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().strip() == "{'a': None, 'b': None}", done.stderr.decode()
    list(run_tasks([Task("b", draw, [Task("a", draw)])], tmp_path / "near", Place()))
    assert values(tmp_path / "far") == values(tmp_path / "near")
