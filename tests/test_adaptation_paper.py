"""The first paper's deep learning experiments: their settings, arithmetic and saved results."""

import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch
from conftest import refusal

from countermove.papers import Job
from countermove.papers.adaptation import EXPERIMENTS
from countermove.papers.adaptation.claims import Claim, verdicts
from countermove.papers.adaptation.domains import Domain
from countermove.papers.adaptation.estimates import Estimate, paired_gain
from countermove.papers.adaptation.scales import SCALES
from countermove.papers.folder import read_rows
from countermove.runtime.seeds import Seed
from countermove.workers.task import gathered


@pytest.mark.parametrize("scale", ["laptop", "paper"])
def test_the_strongest_attack_is_the_default_and_work_is_shared(scale, monkeypatch, tmp_path):
    monkeypatch.setattr(Domain, "require", lambda self: None)
    setup, job = SCALES[scale], Job(Seed(0), torch.device("cpu"), tmp_path)
    assert setup.evaluation(setup.pairs[0].adapted).attacks == "standard"
    tasks = {one.name: gathered(one.tasks(setup, job)) for one in EXPERIMENTS}
    assert tasks["table-2"].keys() == tasks["figure-2"].keys()
    new = Counter(name.split("-")[0] for name in tasks["table-3"].keys() - tasks["table-2"].keys())
    assert new == {"jfpam": 2}
    assert all(name in tasks["table-1"] for name in tasks["table-5"] if "model" in name)


def test_the_paper_scale_is_appendix_e4():
    mnist, _, cifar, fog = SCALES["paper"].pairs
    assert (mnist.dann.lr, mnist.dann.minibatch, mnist.dann.schedule) == (0.004, 128, "constant")
    assert [(p.adv_t.training["attack_steps"], p.transfer_steps) for p in (mnist, cifar)] == [
        (40, 100),
        (7, 20),
    ]
    assert [drop * cifar.standard["epochs"] for drop in cifar.standard["drops"]] == [75, 125]
    assert fog.adv_s == cifar.adv_s == cifar.adv_t != fog.adv_t
    assert fog.title == "CIFAR-10 to CIFAR-10-C fog"
    assert SCALES["laptop"].pair("fog").title == "CIFAR-10 to regenerated fog"


def test_missing_data_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERMOVE_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("countermove.data.mnist", lambda split: None)
    assert "countermove data mnist-m" in " ".join(
        refusal("reproduce", "conjecture-1", "--out", tmp_path / "out").split()
    )
    assert not list((tmp_path / "out").glob("work/*"))


def test_a_difference_has_newcombes_interval():
    """56 of 70 against 48 of 80, from the two Wilson intervals."""
    found = Estimate.of_share(56 / 70, 70).minus(Estimate.of_share(48 / 80, 80))
    assert found == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_a_paired_gain_counts_only_the_inputs_that_changed():
    before = [1.0, 0.0] * 100
    gain = paired_gain([0.0, 1.0, 1.0, 1.0, *before[4:]], before)
    assert gain.value == pytest.approx(1 / 200)
    assert -0.03 < gain.low < 0 < gain.high < 0.04


@pytest.mark.parametrize(
    ("bar", "margin", "verdict"),
    [(0.3, 0, "held"), (0.45, 0, "can't be judged"), (0.65, 0, "failed"), (0.55, -0.2, "held")],
)
def test_a_verdict_needs_the_whole_interval(bar, margin, verdict):
    row = Estimate(0.5, 0.4, 0.6).cells("strongest")
    assert Claim("", "", row, bar, margin).verdict("strongest") == verdict


def test_work_that_is_not_done_gives_no_figure_and_no_verdict(tmp_path):
    job = Job(Seed(0), torch.device("cpu"), tmp_path)
    results = {one.name: one.run(SCALES["laptop"], job).rows for one in EXPERIMENTS}
    assert {row["paper_attack"] for rows in results.values() for row in rows} == {"not yet run"}
    assert {cell for row in verdicts(results).rows for cell in row[2:]} == {"not yet run", ""}


def test_the_page_follows_from_the_saved_results_of_every_laptop_line(tmp_path):
    script = runpy.run_path(str(Path(__file__).parent.parent / "results/adaptation.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()
    job = Job(Seed(0), torch.device("cpu"), tmp_path)
    for one in EXPERIMENTS:
        wanted, saved = one.run(SCALES["laptop"], job).rows, read_rows(script["SAVED"], one.name)
        keys = list(wanted[0])[: list(wanted[0]).index("published") + 1]
        assert [[row[k] for k in keys] for row in saved] == [
            [row[k] for k in keys] for row in wanted
        ]
