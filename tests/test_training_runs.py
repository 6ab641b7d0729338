"""Training runs on disk, and the command."""

import json

import pytest
import torch
import typer
from conftest import figures
from safetensors.torch import load_file
from torch import nn
from typer.testing import CliRunner

import countermove as cm
from countermove.cli.train import train_command
from countermove.training import course, methods
from countermove.training.api import train
from countermove.training.loop import Trainer

app = typer.Typer()
app.command()(train_command)


def command(*words, status=0):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 5, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Dropout()),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )


@pytest.fixture
def steps(monkeypatch):
    """Lists the steps taken, and kills the run in the middle of those named in `steps.fatal`."""

    class Steps(list):
        fatal = ()

    taken, step = Steps(), Trainer.step

    def counted(trainer, *arguments):
        value = step(trainer, *arguments)
        taken.append(trainer.taken)
        if len(taken) in taken.fatal:
            raise KeyboardInterrupt
        return value

    monkeypatch.setattr(Trainer, "step", counted)
    monkeypatch.setattr(course, "SAVE_EVERY", 0)
    monkeypatch.setattr(course, "CHECK_EVERY", 2)
    return taken


@pytest.mark.parametrize(
    "keywords",
    [
        {"augment": True},
        {"method": "fast", "eps": 0.1, "optimizer": "sgd", "schedule": "triangle"},
        {"method": "trades", "eps": 1, "norm": "l2", "optimizer": "sgd", "schedule": "drops"},
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, test, steps, keywords):
    def run(out):
        return train(network(), test, epochs=3, minibatch=32, test=test, out=out, **keywords)

    whole = run(None)
    steps.clear()
    steps.fatal = 4, 7  # After an epoch's end, then in an epoch's middle
    for _ in steps.fatal:
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path)
    resumed, again = run(tmp_path), run(tmp_path)
    assert steps == [1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 9]
    loaded = cm.models.load_weights(network(), tmp_path / "weights.safetensors")
    for model in resumed.model, again.model, loaded:
        torch.testing.assert_close(model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.summary == again.summary == whole.summary
    assert [row.epoch for row in whole.summary.history] == [1, 2, 3]
    assert not (tmp_path / "unfinished").exists()


def test_another_runs_folder_is_refused(tmp_path, test, steps, monkeypatch):
    steps.fatal = [2]
    with monkeypatch.context() as patch:
        patch.setattr(course, "FORMAT", 2)
        with pytest.raises(KeyboardInterrupt):
            train(network(), test, out=tmp_path)
    with pytest.raises(cm.InputError, match="newer countermove"):
        train(network(), test, out=tmp_path)
    with pytest.raises(cm.InputError, match=r"differs in: lr\."):
        train(network(), test, lr=0.01, out=tmp_path)
    with pytest.raises(cm.InputError, match=r"differs in: data\."):
        train(network(), (test[0], test[1].flip(0)), out=tmp_path)
    with pytest.raises(cm.InputError, match=r"differs in: model\."):
        train(cm.models.small_digit_net(), test, out=tmp_path)


def test_other_weights_are_never_overwritten(tmp_path, test):
    (tmp_path / "weights.safetensors").write_text("mine")
    with pytest.raises(cm.InputError, match="holds other weights"):
        train(network(), test, out=tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "mine"


def test_a_collapse_is_caught_and_the_good_weights_are_kept(source, steps, monkeypatch):
    def failing(self, model, x, y, threat):
        """After 100 steps the one step stops finding anything."""
        return attack(self, model, x, y, threat) if len(steps) <= 100 else x

    attack = methods.Fast.attack
    monkeypatch.setattr(methods.Fast, "attack", failing)
    monkeypatch.setattr(course, "CHECK_EVERY", 100)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    keywords = {"eps": 0.1, "minibatch": 40, "schedule": "constant"}
    with pytest.warns(UserWarning, match="collapsed.*step 100 of 400"):
        kept = train(model, source, "fast", epochs=4, **keywords)
    steps.clear()
    half = train(model, source, "fast", epochs=1, **keywords)
    torch.testing.assert_close(kept.model.state_dict(), half.model.state_dict(), rtol=0, atol=0)
    assert (kept.summary.collapsed, half.summary.collapsed) == (True, False)


def test_the_command_writes_weights_that_evaluate_reads(project):
    model = "--model", "nets.py:net", "--mean", "0.1", "--std", "0.3"
    recipe = "--method", "pgd", "--eps", "25/255", "--attack-steps", 2, "--step-size", "16/255"
    data = "--data", "digits", "--test", "test.npz", "--epochs", 1, "--minibatch", 64, "--lr", 0.02
    summary = json.loads(command(*model, *recipe, *data, "--out", "run", "--json").stdout)
    assert (summary["format"], summary["settings"]["step_size"]) == (1, 16 / 255)
    weights = "--weights", "run/weights.safetensors"
    result = figures(*model, *weights, "--test", "test.npz", "--eps", 0.1)
    assert result["clean_accuracy"] == pytest.approx(summary["test_accuracy"])
    assert result["robust_accuracy"] > 0.65
    assert "differs in" in command(*model, *data, "--out", "run", status=2).stderr


def test_the_seed_chooses_the_first_weights_too(project):
    first = []
    for seed in 0, 1:
        words = "--data", "test.npz", "--epochs", 1, "--lr", 1e-9, "--seed", seed, "--out", seed
        assert "weights.safetensors" in command("--model", "nets.py:net", *words).stdout
        first.append(load_file(f"{seed}/weights.safetensors")["0.weight"])
    assert (first[0] - first[1]).abs().mean() > 0.05
