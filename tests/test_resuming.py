"""A run's folder: it resumes to the same result, and it is never shared with another run."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from conftest import Linear, identity
from filelock import FileLock

import countermove as cm
from countermove.store.fingerprint import fingerprint
from countermove.store.journal import Journal

CALLS = []


def as_module(model, x, source):
    CALLS.append(len(x))
    model.weight.data += 0.4 * torch.randn_like(model.weight)
    return model


def as_closure(model, x, source):
    shift, inner = 0.1 * torch.randn(20), as_module(model, x, source)
    return lambda batch: inner(batch + shift)


def as_random(model, x, source):
    return lambda batch: model(batch + 0.2 * torch.randn_like(batch))


def with_state(model, x, source, state):
    return (as_module(state or model, x, source),) * 2


def timeless(result):
    record = result.model_dump()
    for score in record["clean"], *record["attacks"].values(), *record["controls"].values():
        del score["cost"]["seconds"]
    return record, result.adversarial.tolist(), result.predictions.tolist()


@pytest.fixture
def kill_after(monkeypatch):
    """Arranges a Ctrl-C just after so many more pieces of work have been kept."""
    write, left = Journal.write, [None]

    def counted(self, *args, **notes):
        page = write(self, *args, **notes)
        left[0] = left[0] and left[0] - 1
        if left[0] == 0:
            left[0] = None
            raise KeyboardInterrupt
        return page

    monkeypatch.setattr(Journal, "write", counted)
    return partial(left.__setitem__, 0)


SHORT = cm.attacks.Auto(steps=5, rounds=4, patience=1, targets=2, queries=30)


@pytest.mark.parametrize(
    ("defense", "keywords"),
    [
        (None, {}),
        (as_module, {"batch_size": 100, "attacks": [SHORT, cm.attacks.GMSAAvg(rounds=2, steps=3)]}),
        (as_closure, {"attacks": [SHORT, cm.attacks.FPAM(rounds=2, steps=3)]}),
        (as_random, {}),
        (with_state, {"batch_size": 70}),
        (as_module, {"game": "minimax"}),
    ],
)
def test_a_run_killed_again_and_again_reaches_the_same_result(
    linear, tmp_path, kill_after, defense, keywords
):
    keywords = {
        "eps": 0.5,
        "attacks": [SHORT],
        "trials": 2,
        "source": linear.game["test"],
    } | keywords
    run = partial(cm.evaluate, linear.model, defense, **linear.game, **keywords)
    expected = run()
    for kills in range(60):
        kill_after(3 + kills**2)
        try:
            result = run(out=tmp_path)
            break
        except KeyboardInterrupt:
            pass
    assert kills
    assert timeless(result) == timeless(expected)
    assert cm.load_result(tmp_path) == result
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "run.json",
        "result.json",
        "adversarial.safetensors",
        "report.html",
    }


@pytest.mark.parametrize("defense", [as_module, as_closure])
def test_finished_rounds_are_not_played_again(linear, tmp_path, kill_after, defense):
    run = partial(
        cm.evaluate,
        linear.model,
        defense,
        **linear.game,
        eps=0.5,
        attacks=[cm.attacks.Pooled(rounds=10)],
        trials=1,
        out=tmp_path,
        seed=None,
    )
    kill_after(1 + 2 * 8)
    with pytest.raises(KeyboardInterrupt):
        run()
    before = len(CALLS)
    result = run()
    # One run to pour the kept weights into, the two rounds left, and the score.
    assert len(CALLS) - before == 4
    assert run() == result
    assert len(CALLS) - before == 4


def scaling(by):
    return lambda model, x, source: lambda batch: by * model(batch)


def test_another_run_is_refused_and_nothing_changes(linear, tmp_path):
    given = {
        "model": linear.model,
        "defense": scaling(1),
        **linear.game,
        "eps": 0.1,
        "attacks": [SHORT],
    }
    result = cm.evaluate(**given, out=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    for name, value in {
        "model": Linear(seed=1).model,
        "defense": scaling(2),
        "test": (linear.x, linear.y.flip(0)),
        "source": (linear.x, linear.y),
        "attacks": "quick",
        "eps": 0.2,
        "seed": 1,
        "batch_size": 7,
    }.items():
        with pytest.raises(cm.InputError, match=f"differs in: {name}\\."):
            cm.evaluate(**given | {name: value}, out=tmp_path)
    same = {"model": copy.deepcopy(linear.model), "defense": scaling(1), "eps": "1/10"}
    assert cm.evaluate(**given | same, out=tmp_path) == result
    assert files == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    result.save(tmp_path / "saved")
    with pytest.raises(cm.InputError, match="different run"):
        cm.evaluate(**given, out=tmp_path / "saved")


def test_a_folder_in_use_is_refused_and_one_with_no_work_is_taken_over(linear, tmp_path):
    run = partial(cm.evaluate, linear.model, **linear.game, eps=0, out=tmp_path)
    with (
        FileLock(tmp_path / ".countermove.lock"),
        pytest.raises(cm.InputError, match="Another process"),
    ):
        run()
    with pytest.raises(ZeroDivisionError):
        run(defense=lambda model, x, source: 1 / 0)
    assert run(defense=identity) == cm.load_result(tmp_path)


MINE = """
import helper, torch
SETTINGS = {"rate": 0.1, "layers": {"a", "b", "c"}}
class Net(torch.nn.Module):
    width = 3
    def forward(self, x):
        return x.relu() + self.width
def adapt(model, x, source, steps=5):
    return helper.tune(model, SETTINGS["rate"])
"""
HELPER = "def tune(model, rate):\n    return model\ndef unused():\n    return 1"


def test_a_fingerprint_follows_content_and_nothing_else(tmp_path, monkeypatch):
    def of(mine=MINE, helper=HELPER):
        for name, text in ("helper", helper), ("mine", mine):
            monkeypatch.setitem(sys.modules, name, module := type(sys)(name))
            exec(text, vars(module))
        return fingerprint((module.Net(), module.adapt))

    edits = [("0.1", "0.2"), ("relu", "tanh"), ("= 3", "= 4"), ("=5", "=6")]
    changed = [of(MINE.replace(*edit)) for edit in edits] + [
        of(helper=HELPER.replace("n model", "n None"))
    ]
    assert len({of(), *changed}) == 6
    assert of("# A comment\n" + MINE, HELPER.replace("1", "2")) == of()

    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "helper.py").write_text(HELPER)
    script = "import mine; from countermove.store.fingerprint import fingerprint\n"
    script += "print(fingerprint((mine.Net(), mine.adapt)))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        ).strip()
        == of()
    )
