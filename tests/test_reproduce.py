"""`countermove reproduce`: its folder, resuming and refusals, on a reproduction made here."""

import json

import pytest
import torch
from conftest import command, refusal
from filelock import FileLock
from PIL import Image

import countermove as cm
from countermove.papers import Findings, Reproduction, run
from countermove.papers.plots import panels
from countermove.report.tables import Table
from countermove.settings import Settings


class Size(Settings):
    pieces: int


class Bench:
    """Two reproductions that share their pieces, and can be stopped at one of them."""

    def __init__(self):
        self.measured, self.stop_at = [], None
        self.scales = {"smoke": Size(pieces=3), "laptop": Size(pieces=4), "paper": Size(pieces=5)}

    def piece(self, index, job):
        if index == self.stop_at:
            raise KeyboardInterrupt
        self.measured.append(index)
        value = torch.rand((), generator=job.seed.child(index).generator())
        return [{"piece": index, "kind": "a,b", "value": float(value)}]

    def run(self, size, job):
        pieces = range(size.pieces)
        rows = [job.once(lambda i=i: self.piece(i, job), "piece", i)[0] for i in pieces]
        return Findings(rows, panels(1, 1, (1, 1))[0], Table(["Pieces"], [[str(len(rows))]]))

    def __call__(self):
        costs = {"paper": "a fortnight"}
        return {n: Reproduction(n, "", self.run, self.scales, costs) for n in ("one", "two")}


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "reproductions", bench := Bench())
    return bench


def smoke(name="one", out="out", **keywords):
    return cm.papers.reproduce(name, out, scale="smoke", **keywords)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_files_json_and_shared_pieces(bench, tmp_path):
    done = command("reproduce", "all", "--scale", "smoke", "--out", "out", "--json")
    one, two = json.loads(done.stdout).values()
    assert bench.measured == [0, 1, 2]
    assert one["rows"] == two["rows"] == smoke()["one"].rows
    assert one["files"] == ["out/one.csv", "out/one.png", "out/one.md"]
    lines = (tmp_path / "out/one.csv").read_text().splitlines()
    assert lines[:2] == ["piece,kind,value", f'0,"a,b",{one["rows"][0]["value"]}']
    assert Image.open("out/one.png").format == "PNG"


def test_a_stopped_run_resumes_to_the_same_rows(bench):
    bench.stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        smoke()
    bench.stop_at = None
    resumed = smoke()["one"].rows
    assert bench.measured == [0, 1, 2]
    assert resumed == smoke(out="whole")["one"].rows != smoke(out="other", seed=1)["one"].rows


def test_the_cost_is_said_and_the_table_shown(bench):
    done = command("reproduce", "one", "--scale", "paper", "--out", "out")
    assert done.stderr.index("a fortnight") < done.stderr.index("Running one")
    assert "Pieces" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["two", "--scale", "laptop"], "scale is smoke there, not laptop"),
        (["one", "--scale", "smoke", "--seed", "1"], "seed is 0 there"),
        (["two", "--scale", "smoke"], "two.png is not from this run"),
        (["one", "--scale", "smoke"], "one's pieces is 3 there, not 9"),
        (["onr"], "Did you mean one?"),
        (["one", "--scale", "huge"], "smoke, laptop, paper"),
        ([], "--list"),
    ],
)
def test_other_work_and_bad_input_are_refused_untouched(bench, tmp_path, words, cause):
    smoke()
    (tmp_path / "out/two.png").write_text("mine")
    bench.scales["smoke"] = Size(pieces=9)
    before = contents(tmp_path)
    assert cause in refusal("reproduce", *words, "--out", "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("out/result.json", "{}", "a different run"),
        ("out/work", "", "not made by countermove"),
        ("out/reproduce.json", "[", "not a countermove run"),
        ("out/reproduce.json", '{"format": 2}', "newer countermove"),
        ("out", "", "can't be used as a folder"),
    ],
)
def test_a_strange_folder_is_refused(bench, tmp_path, name, text, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(cm.InputError, match=cause):
        smoke()
    assert not bench.measured


def test_a_folder_in_use_is_refused(bench):
    with FileLock("out/.countermove.lock"), pytest.raises(cm.InputError, match="Another process"):
        smoke()


def test_a_run_that_left_nothing_does_not_hold_the_folder(bench):
    bench.stop_at = 0
    with pytest.raises(KeyboardInterrupt):
        cm.papers.reproduce("one", "out", scale="paper")
    bench.stop_at = None
    assert len(smoke()["one"].rows) == 3
