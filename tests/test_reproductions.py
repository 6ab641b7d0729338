"""Every reproduction at smoke scale, and what the Gaussian ones must find even there."""

import json
import re
import runpy
from itertools import product
from pathlib import Path

import pytest
from conftest import command

from countermove.gaussian import Theorem1, positive_share
from countermove.papers import reproductions
from countermove.papers.adaptation import EXPERIMENTS
from countermove.papers.adaptation.claims import verdicts
from countermove.papers.plots import select

DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("smoke")
    done = command("reproduce", "all", "--scale", "smoke", "--out", out, "--json")
    return json.loads(done.stdout)


def test_each_is_listed_documented_and_writes_its_files(smoke):
    listed = [one["name"] for one in json.loads(command("reproduce", "--list", "--json").stdout)]
    assert listed == list(smoke)
    table, page = command("reproduce", "--list").stdout, (DOCS / "reproduce.md").read_text("utf-8")
    for name, one in reproductions().items():
        assert set(one.scales) == {"smoke", "laptop", "paper"}
        assert f"{name} " in table
        assert f"`{name}`" in page
        csv, *shown = (Path(file) for file in smoke[name]["files"])
        assert csv.name == f"{name}.csv"
        assert shown


def test_theorem_1(smoke):
    rows = smoke["theorem-1"]["rows"]
    assert list(rows[0]) == ["d", "defender", "attacker", "accuracy"]
    found = {tuple(row.values())[:3]: row["accuracy"] for row in rows}
    dimensions = {row["d"] for row in rows}
    combinations = product(dimensions, ("inductive", "transductive"), ("none", "model", "data"))
    assert sorted(tuple(row.values())[:3] for row in rows) == sorted(combinations)
    assert Theorem1(d=(d := max(dimensions))).in_range
    assert found[d, "transductive", "model"] > 0.97
    assert found[d, "transductive", "data"] == found[d, "inductive", "model"] == 0
    assert max(*select(smoke["theorem-1-fresh"]["rows"], "accuracy", d=d)) < 1e-9
    assert all(case.in_range for case in reproductions()["theorem-1-range"].scales["paper"].cases)


def test_linear_figure_2(smoke):
    rows = smoke["linear-figure-2"]["rows"]
    assert list(rows[0]) == ["loss", "eps", "positive_share"]
    assert {row["loss"] for row in rows} == {"linear", "cross-entropy"}
    for eps, share in zip(*select(rows, "eps", "positive_share", loss="linear"), strict=True):
        assert share == pytest.approx(positive_share(1, eps), abs=0.15 if eps == 1 else 0.02)


def test_the_curves_end_accurate_up_to_twice_mu(smoke):
    for number, eps in (3, 2), (5, 0.9), (6, 0):
        [ends] = select(smoke[f"linear-figure-{number}"]["rows"], "accuracy", eps=eps, epoch=10)
        assert len(ends) == 3
        assert min(ends) > 0.97


def test_the_laboratory_examples_run():
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / "gaussian.md").read_text("utf-8"), re.S):
        exec(code, scope)
    assert scope["exact"] == pytest.approx(scope["found"].robust_accuracy, abs=0.03)
    assert scope["broken"].robust_accuracy < 0.2 < 0.8 < scope["broken"].clean_accuracy


def test_the_first_papers_three_columns(smoke):
    for experiment in EXPERIMENTS:
        for row in smoke[experiment.name]["rows"]:
            assert row["paper_attack_low"] <= row["paper_attack"] <= row["paper_attack_high"]
            assert row["strongest"] == "" or row["strongest"] <= row["paper_attack"]
    first, second = smoke["table-1"]["rows"], smoke["table-2"]["rows"]
    assert [row["published"] for row in first[:3]] == [0.9879, 0.9814, 0.6273]
    assert [row["published"] for row in second[:3]] == [0.9857, 0.9885, 0.5637]
    assert all(row["strongest"] != "" and row["clean"] != "" for row in first)
    judged = verdicts({name: done["rows"] for name, done in smoke.items()})
    assert "not yet run" not in judged.markdown()
    assert second == [row for row in smoke["figure-2"]["rows"] if row["k"]]


def test_the_results_page_has_every_figure_and_a_verdict_on_each_claim(smoke, tmp_path):
    script = runpy.run_path(str(DOCS.parent / "results/adaptation.py"))
    script["save"](Path(smoke["table-1"]["files"][0]).parent, "smoke", tmp_path)
    page = script["page"](tmp_path)
    assert "not yet run" not in page
    assert f"{100 * smoke['table-1']['rows'][0]['published']:.2f}" in page
    assert "Conjecture 1: DANN is then robust" in page
