"""`countermove study`: its file, what it runs again, its failures and its summary."""

import csv
import errno
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from conftest import Linear, command, refusal
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

import countermove as cm
from countermove.cli import app
from countermove.studies import cell
from countermove.studies.file import read_study
from countermove.studies.options import FIELDS

NETS = """
import torch
from pathlib import Path

def net():
    model = torch.nn.Linear(20, 5)
    model.load_state_dict(torch.load(Path(__file__).parent / "linear.pt"))
    return model
"""
MINE = """
def adapt(model, x, source, by=1.0):
    from helper import SHIFT
    print("adapting")
    return lambda batch: by * model(batch) + SHIFT

def broken(model, x, source):
    raise KeyError("<b>no</b>")

def still(view):
    return view.x
"""
BASE = 'model = "nets.py:net"\ntest = "test.npz"\nbounds = "none"\ntrials = 1\n'
CHEAP = BASE + 'attacks = "mine.py:still"\n'
CASE = Linear(count=20)


def write_project(folder):
    folder.mkdir()
    torch.save(CASE.model.state_dict(), folder / "linear.pt")
    np.savez(folder / "test.npz", x=CASE.x.numpy(), y=CASE.y.numpy())
    for name, text in {"nets": NETS, "mine": MINE, "helper": "SHIFT = 0\n"}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The study's folder, which is not the working one."""
    monkeypatch.chdir(tmp_path)
    return write_project(tmp_path / "my project")


def written(home, text):
    (home / "study.toml").write_text(text, "utf-8")
    return home / "study.toml"


def study(home, text, *words, status=0):
    done = command("study", written(home, text), "--out", "out", "--json", *words, status=status)
    return json.loads(done.stdout)


def names(home, text):
    return [row["folder"] for row in cm.studies.plan(written(home, text)).rows]


def test_each_cell_is_the_evaluation_that_its_command_names(home, monkeypatch):
    grid = 'defense = ["none", "mine.py:adapt"]\neps = ["3/5", 1.0]\nattacks = "quick"\n'
    rows = study(home, BASE + grid)
    assert [(row["defense"], row["eps"]) for row in rows] == [
        (defense, eps) for defense in ("none", "mine.py:adapt") for eps in (0.6, 1.0)
    ]
    for row in rows:
        saved = cm.load_result(Path("out", row["folder"]))
        assert row["robust_accuracy"] == saved.robust_accuracy
        assert saved.robust_accuracy == pytest.approx(CASE.robust_accuracy(row["eps"]), abs=0.051)
    with open("out/summary.csv") as file:
        sheet = [float(row["robust_accuracy"]) for row in csv.DictReader(file)]
    assert sheet == [row["robust_accuracy"] for row in rows]
    assert Path("out/summary.html").read_text("utf-8").count("<polyline") == 2

    with cell.afresh(home, []):
        command(*shlex.split(saved.command)[1:], "--out", "alone")
    assert cm.load_result(home / "alone").adversarial.equal(saved.adversarial)


def test_the_keys_are_the_options_of_evaluate():
    params = typer.main.get_command(app).commands["evaluate"].params
    options = {param.opts[0][2:].replace("-", "_"): param for param in params}
    assert set(options) - {"out", "json", "quiet"} == set(FIELDS) - {"files"}
    for key, field in FIELDS.items():
        assert key == "files" or field.is_required() or field.default == options[key].default


def test_only_what_is_missing_or_damaged_runs_again(home, monkeypatch):
    first = study(home, CHEAP + "eps = 0.1\nseed = [0, 1, 2]")
    (Path("out", first[1]["folder"]) / "result.json").write_text("{")
    (Path("out", first[2]["folder"]) / "adversarial.safetensors").write_bytes(b"")
    ran, play = [], cell.play
    monkeypatch.setattr(cell, "play", lambda *a: (ran.append(a[3]["seed"]), play(*a)))
    text = CHEAP + 'eps = "1/10"\nseed = [0, 1, 2, 3]\ndefense = "none"'
    assert [row["status"] for row in study(home, text, "--dry-run")] == ["done"] + ["pending"] * 3
    assert [row["status"] for row in study(home, text)] == ["done"] * 4
    assert ran == [1, 2, 3]


def test_a_cell_is_known_by_content(home):
    text = BASE + 'eps = 0.1\ndefense = ["none", "mine.py:adapt"]'

    def changed():
        before, seen[:] = seen[:], names(home, text)
        return [old != new for old, new in zip(before, seen, strict=True)]

    seen = names(home, text)
    assert names(Path(shutil.copytree(home, "moved")), text) == seen
    (home / "mine.py").write_text(MINE.replace("1.0", "2.0"))
    assert changed() == [False, True]
    (home / "helper.py").write_text("SHIFT = 1\n")
    assert changed() == [False, True]
    torch.save(Linear(seed=1).model.state_dict(), home / "linear.pt")
    assert changed() == [True, True]
    np.savez_compressed(home / "test.npz", x=CASE.x.numpy(), y=CASE.y.numpy())
    assert changed() == [False, False]
    np.savez(home / "test.npz", x=CASE.x.numpy(), y=CASE.y.numpy()[::-1])
    assert changed() == [True, True]


def test_every_setting_that_decides_a_result_names_the_cell(home):
    np.save(home / "mask.npy", np.arange(20) < 5)
    changes = (
        *("seed = 1", "order = 1", "limit = 10", "batch_size = 5", 'norm = "l2"', "bf16 = false"),
        *('game = "minimax"', 'attacks = "pgd"', "set.by = 2", 'source = "test.npz"', "std = 2"),
        *("controlled = 0.2", 'controlled = "mask.npy"', "target = 1", "time_limit = 9", ""),
        *('files = ["nets.py"]', "eps = 0.2", "trials = 2"),
    )
    grids = "".join(f"[[grid]]\n{change}\n" for change in changes)
    found = names(home, BASE + f'eps = 0.1\ndefense = "mine.py:adapt"\n{grids}')
    assert len(set(found)) == len(changes)


def test_a_failed_cell_is_recorded_and_the_others_go_on(home):
    text = CHEAP + 'eps = 0.1\n[[grid]]\ndefense = ["mine.py:broken", "none"]'
    failed, done = study(home, text, status=1)
    assert (failed["status"], done["status"]) == ("failed", "done")
    assert "raise KeyError" in Path("out", failed["folder"], "error.txt").read_text()
    page = Path("out/summary.html").read_text("utf-8")
    assert "&lt;b&gt;no" in page
    assert "<b>no" not in page


def test_fail_under_sets_the_status(home):
    study(home, BASE + 'eps = 3\nattacks = "pgd"\nfail_under = "50%"', status=1)


def test_a_full_disk_fails_the_cell_and_loses_nothing(home, monkeypatch):
    text, replace = CHEAP + "eps = 0.1\nseed = [0, 1]", Path.replace

    def full(path, target):
        if target.name == "report.html":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", full)
        assert "No space left" in study(home, text, status=1)[1]["error"]
    assert [row["status"] for row in study(home, text)] == ["done", "done"]
    assert not [*Path("out").rglob("*.partial"), *Path("out").rglob("error.txt")]


def test_an_edit_during_the_study_is_not_stored_under_the_old_name(home):
    edit = "\ndef edit(view):\n    open(__file__, 'a').write('#')\n    return view.x\n"
    (home / "mine.py").write_text(MINE + edit)
    rows = study(home, BASE + 'eps = 0.1\nseed = [0, 1]\nattacks = "mine.py:edit"', status=1)
    assert "mine.py has changed" in rows[1]["error"]


def test_no_global_passes_from_cell_to_cell(home):
    once = "\nimport helper\ndef once(view):\n    del helper.SHIFT\n    return view.x\n"
    (home / "mine.py").write_text(MINE + once)
    rows = study(home, BASE + 'eps = 0.1\nseed = [0, 1]\nattacks = "mine.py:once"')
    assert [row["status"] for row in rows] == ["done", "done"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('eps = 0.1\ndefence = "tent"', "Did you mean defense?"),
        ("epsilon = 0.1", "Did you mean eps?"),
        ("eps = 8/255", "in quotes"),
        ("", "needs eps"),
        ("eps = []", "empty list"),
        ('eps = [0.1, "lots"]', "The cell: eps lots"),
        ('eps = 0.1\ndefense = ["none", "mine.py:adopt"]', "has no 'adopt'"),
        ('eps = 0.1\ndefense = ["none", "tent"]\nset.lr = 0.1', "there is no --defense"),
        ('eps = 0.1\nattacks = ["pgd", "dia"]', "pass controlled="),
        ('eps = 0.1\nsource = ["test.npz", "gone.npz"]', "no file or folder gone.npz"),
        ("eps = 0.1\nseed = [0, -1]", "seed=-1"),
        ("eps = 0.1\nseed = true", "can't be true"),
        ('eps = 0.1\nout = "x"', "command line"),
        ("eps = 0.1\nbatch-size = 2\nbatch_size = 3", "twice"),
        (f"eps = {[*range(400)]}\nseed = {[*range(400)]}", "160,000 cells"),
        ("eps = " + "[" * 5000, "too deeply"),
        ("#" * 2**20, "over 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_anywhere_is_refused_before_anything_runs(home, text, cause):
    assert cause in refusal("study", written(home, BASE + text), "--out", "out")
    assert not Path("out").exists()


def test_lists_that_are_one_value_and_files_from_windows(home):
    text = BASE + (
        'eps = 0.1\nmean = [0.4, 0.5]\nstd = [[1, 2], [3, 4]]\nclasses = ["a", "b"]\n'
        'attacks = [["pgd", "apgd"]]\nset = {lr = [0.1, "1/2"], flip = false}'
    )
    cells = read_study(written(home, text)).cells
    assert [(each.std, each.set_) for each in cells] == [
        (std, (f"lr={lr}", "flip=false")) for std in ("1,2", "3,4") for lr in ("0.1", "1/2")
    ]
    assert {(c.mean, c.classes, c.attacks) for c in cells} == {("0.4,0.5", "a,b", ("pgd", "apgd"))}
    for encoding in "utf-8-sig", "utf-16", "cp1252":
        (home / "study.toml").write_text(f"# café\n{text}", encoding, newline="\r\n")
        assert read_study(home / "study.toml").cells == cells


ATOMS = st.sampled_from(
    ["1", "0.5", '"a"', "true", '"none"', "2027-01-01", "inf", "{}", "{a = []}"]
)
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=2).map(lambda v: f"[{','.join(v)}]")
)


@settings(max_examples=100)
@given(st.sampled_from([*FIELDS, "grid"]), VALUES)
def test_any_value_is_read_or_refused(tmp_path_factory, key, value):
    keys = {"model": '"m"', "test": '"t"', "eps": "1", key: value}
    text = "\n".join(f"{name} = {given}" for name, given in keys.items())
    try:
        cells = read_study(written(tmp_path_factory.getbasetemp(), text)).cells
    except cm.InputError as error:
        assert key in str(error)  # noqa: PT017
    else:
        assert all(each.command().startswith("countermove evaluate --model") for each in cells)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("summary.csv", "not from a study"), ("result.json", "different run")],
)
def test_other_work_in_the_folder_is_left_alone(home, name, cause):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert cause in refusal("study", written(home, CHEAP + "eps = 0.1"), "--out", "out")
    assert Path("out", name).read_text() == "mine"


def test_a_folder_in_use_is_refused(home):
    with FileLock("out/.countermove.lock"):
        assert "Another process" in refusal("study", written(home, CHEAP + "eps=1"), "--out", "out")


def test_curves_pool_seeds_and_names_stay_text(home):
    (home / "mine.py").rename(home / "=mine.py")
    grid = 'eps = [0.5, 1]\nbatch_size = [5, 10, 20]\nseed = [0, 1]\nattacks = "=mine.py:still"'
    rows = study(home, BASE + grid)
    assert '"\'=mine.py:still"' in Path("out/summary.csv").read_text()
    lines = re.findall('<polyline points="(.*?) "', Path("out/summary.html").read_text("utf-8"))
    assert (len(rows), [len(line.split()) for line in lines]) == (12, [2, 2, 2, 3, 3])
    left, middle, right = (float(point.split(",")[0]) for point in lines[-1].split())
    assert middle - left == pytest.approx(right - middle, abs=0.2)
