"""The page, the exported tables, and what a long run says."""

import base64
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import codes, command, identity, refusal, unchanged
from PIL import Image

import countermove as cm
from countermove import progress
from countermove.referee import forecast

NASTY = ["<script>alert(1)</script>", "=1+1", '"><img src=x>', "{{ 7 * 7 }}", *"abcdef"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def every(self, kind, name):
        return [attributes[name] for tag, attributes in self.tags if tag == kind]


@pytest.fixture(scope="module")
def result(net, test):
    def attack(view):
        return view.x

    attack.__name__ = r"<script>a|b_c%\input{x}"
    attacks = [cm.attacks.Pooled(rounds=3, steps=5), attack]
    x, y = (values[test[1] < 4] for values in test)
    return cm.evaluate(
        net, identity, test=(x, y), eps=0.1, attacks=attacks, class_names=NASTY, trials=1
    )


def test_the_page_is_whole_and_names_stay_text(result, test):
    page = Page(result.to_html())
    assert result.verdict in page.text
    assert all(flag.message in page.text for flag in result.flags)
    assert all(NASTY[result.labels[row]] in page.text for row in result.examples)
    assert "attack: <script>a|b" in page.text
    assert not page.every("script", "src")
    assert len(page.every("polyline", "points")[0].split()) == 3

    sources = [source.removeprefix("data:image/png;base64,") for source in page.every("img", "src")]
    clean, attacked = (np.array(Image.open(io.BytesIO(base64.b64decode(s)))) for s in sources[:2])
    row = result.examples[0]
    assert len(sources) == 3 * len(result.examples)
    assert clean == pytest.approx(255 * test[0][test[1] < 4][row, 0].numpy(), abs=0.51)
    assert attacked == pytest.approx(255 * result.adversarial[row, 0].numpy(), abs=0.51)
    assert result.clean_predictions[0, row] == result.labels[row] != result.predictions[0, row]


def test_the_pages_call_repeats_the_run(net, test, tmp_path):
    attack = cm.attacks.Pooled(rounds=1, steps=2)
    first = cm.evaluate(
        net,
        cm.defenses.Tent(lr=0.01),
        test=test,
        eps="8/255",
        attacks=[attack],
        controlled=0.2,
        seed=4,
        trials=1,
        out=tmp_path,
    )
    code = re.search(r"import countermove.*?\n\)", Page(first.to_html()).text, re.DOTALL)[0]
    exec(code, scope := {"model": net, "test": test, "folder": tmp_path})
    assert scope["result"].settings == first.settings
    assert scope["result"].adversarial.equal(first.adversarial)


def test_markdown_and_latex(result):
    figure = f"{100 * result.attacks['pooled'].accuracy:.1f}"
    assert f"| attack: pooled | {figure}% |" in result.to_markdown()
    assert r"| attack: \<script\>a\|b\_c%\\input{x} |" in result.to_markdown()
    assert rf"attack: pooled & {figure}\% &" in result.to_latex()
    assert r"a\textbar{}b\_c\%\textbackslash{}input\{x\} &" in result.to_latex()
    assert result.to_latex().isascii()


def test_report_writes_a_page_again_and_compares(result, net, test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save("runs/<b>")
    other = cm.evaluate(net, test=test, eps=0, out="runs/static")
    written = Path("runs/<b>/report.html").read_bytes()
    Path("runs/<b>/report.html").unlink()
    command("report", "runs/<b>")
    assert Path("runs/<b>/report.html").read_bytes() == written

    done = command("report", "runs/<b>", "runs/static/result.json", "--markdown")
    assert (
        f"| static | none | {other.clean_accuracy:.1%} | {other.robust_accuracy:.1%} |"
        in done.stdout
    )
    text = Page(Path("comparison.html").read_text("utf-8")).text
    assert all(
        part in text
        for part in ("<b>", result.verdict, other.verdict, "differ in budget, test data")
    )
    assert str(tmp_path) not in text
    assert (
        json.loads(command("report", "runs/static", "--json").stdout)["robust_accuracy"]
        == other.robust_accuracy
    )

    Path("mine.html").write_text("precious")
    assert "not a countermove report" in refusal("report", "runs/static", "--out", "mine.html")
    assert "no readable result" in refusal("report", "runs")


def test_a_late_collapse_is_flagged_with_its_curve(linear):
    def tiring(model, x, source, state):
        bias = torch.tensor([1e3 * ((state or 0) >= 3), 0, 0, 0, 0])
        return (lambda batch: model(batch) + bias), (state or 0) + 1

    result = cm.evaluate(
        linear.model, tiring, **linear.game, eps=0, batch_size=50, attacks=[unchanged]
    )
    assert "collapse" in codes(result)
    assert min(result.clean.stream[:3]) > 0.9 > 0.4 > result.clean.stream[3]
    assert len(Page(result.to_html()).every("polyline", "points")) == 2


def test_a_critic_that_wins_outright_is_flagged_with_its_curves(linear):
    model = torch.nn.Sequential(torch.nn.Linear(20, 16), torch.nn.ReLU(), torch.nn.Linear(16, 5))
    dann = cm.defenses.DANN(steps=150, reversal=0)
    for shift, flagged in (20, True), (0, False):
        result = cm.evaluate(
            model,
            dann,
            test=(linear.x + shift, linear.y),
            source=(linear.x, linear.y),
            bounds=None,
            eps=0,
            trials=1,
            attacks=[unchanged],
        )
        assert (
            ("critic-won" in codes(result))
            == flagged
            == (result.clean.curves["critic's loss"][-1] < 0.05)
        )
        assert "critic's loss" in Page(result.to_html()).text


def test_a_long_run_says_its_cost_first_and_logs_plainly(linear, monkeypatch, capsys):
    def run(**keywords):
        return cm.evaluate(
            linear.model, identity, **linear.game, eps=0.6, attacks="quick", **keywords
        )

    monkeypatch.setattr(progress, "_SHORT", 1e9)
    quiet = run()
    assert tuple(capsys.readouterr()) == ("", "")
    for module, name in (progress, "_SHORT"), (progress, "_LOG_EVERY"), (forecast, "_WORTH_SAYING"):
        monkeypatch.setattr(module, name, 0)
    assert run().adversarial.equal(quiet.adversarial)
    out, log = capsys.readouterr()
    assert (out, log.isascii(), "\x1b" in log or "\r" in log) == ("", True, False)
    assert (
        log.index("Expect ") < log.index("clean: ") < log.index("rounds 1/5") < log.index("auto: ")
    )
    run(progress=False)
    assert tuple(capsys.readouterr()) == ("", "")
