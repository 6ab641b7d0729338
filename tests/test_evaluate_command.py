"""`countermove evaluate`, on models and defenses as people bring them."""

import copy
import json
import os
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NET, accuracy, command, figures, refusal
from PIL import Image
from safetensors.torch import save_file

import countermove as cm
from countermove.training.loop import reinitialise

pytestmark = pytest.mark.usefixtures("project")
GAME = "--test", "test.npz", "--eps", "0.06"


def test_it_gives_the_librarys_figures(net, test):
    found = figures(
        *NET,
        *GAME,
        "--defense",
        "Tent",
        "--set",
        "lr=1/100",
        "--batch-size",
        50,
        "--seed",
        3,
        "--norm",
        "L2",
        "--order",
        "given",
        "--trials",
        1,
    )
    keywords = {"batch_size": 50, "seed": 3, "norm": "l2", "order": "given", "trials": 1}
    result = cm.evaluate(
        net, cm.defenses.Tent(lr=0.01), test=test, eps=0.06, attacks="pgd", **keywords
    )
    assert found["robust_accuracy"] == result.robust_accuracy
    assert found["settings"] == result.settings.model_dump(mode="json")
    assert "lr=0.01" in found["settings"]["defense"]
    assert "predict='before'" in found["settings"]["defense"]


def test_a_defense_from_a_file_takes_settings_and_may_print():
    found = figures(*NET, *GAME, "--defense", "nets.py:scaled", "--set", "by=-1")
    assert (found["clean_accuracy"], found["settings"]["defense"]) == (0, "scaled(by=-1)")


def test_a_model_by_module_instance_or_class(net, test):
    Path("more.py").write_text(
        "import torch, nets\n"
        "ready = nets.net()\n"
        "ready.load_state_dict(torch.load('net.pt'))\n"
        "class Sized(torch.nn.Sequential):\n"
        "    def __init__(self, layers): super().__init__(*nets.net()[:layers])\n"
    )
    for model in (
        ["nets:net", "--weights", "net.pt"],
        ["more.py:ready"],
        ["more.py:Sized", "--model-set", "layers=8", "--weights", "net.pt"],
    ):
        found = figures("--model", *model, *GAME)
        assert (found["clean_accuracy"], found["flags"][0]["code"]) == (
            accuracy(net, *test),
            "default-attack-not-run",
        )


def test_normalisation_goes_inside_the_model_and_a_wrong_one_is_flagged_first(net, test):
    found = figures(*NET, *GAME, "--mean", "0.05", "--std", "0.9")
    assert found["clean_accuracy"] == accuracy(net, (test[0] - 0.05) / 0.9, test[1])
    assert figures(*NET, *GAME, "--mean", "-9", "--std", "2")["flags"][0]["code"] == "near-chance"


def test_fail_under_is_a_gate():
    robust = figures(*NET, *GAME)["robust_accuracy"]
    for least, status in (robust, 0), (f"{100 * robust + 0.1}%", 1):
        done = command(
            "evaluate", *NET, *GAME, "--attacks", "pgd", "--fail-under", least, status=status
        )
        assert f"keeps {robust:.1%}" in " ".join(done.stdout.split())


def test_exported_pngs_are_in_budget_and_score_as_reported(net, test):
    found = figures(*NET, "--test", "test.npz", "--eps", "15.7/255", "--png", "--out", "run")
    files = sorted(Path("run/images").glob("*/*.png"), key=lambda path: path.name)
    pixels = torch.tensor(np.stack([Image.open(file) for file in files]))[:, None]
    assert (pixels - (255 * test[0]).round()).abs().max() == 15
    assert [int(file.parent.name) for file in files] == test[1].tolist()
    assert accuracy(net, pixels / 255, test[1]) == found["robust_accuracy"] < 0.7
    with pytest.raises(cm.InputError, match="pixels=True"):
        cm.evaluate(net, test=test, eps=0).save_images("other")


CHECKPOINTS = {
    "parallel.pt": lambda w, path: torch.save({f"module.{k}": v for k, v in w.items()}, path),
    "compiled.PTH": lambda w, path: torch.save({f"_orig_mod.{k}": v for k, v in w.items()}, path),
    "nested.th": lambda w, path: torch.save(
        {
            "state_dict": w,
            "best": np.float64(1),
            "args": Namespace(lr=1),
            "optimizer": {"state": {0: {"step": torch.ones(())}}},
        },
        path,
    ),
    "lightning.ckpt": lambda w, path: torch.save(
        {"state_dict": {f"model.{k}": v for k, v in w.items()}}, path
    ),
    "old.pt": lambda w, path: torch.save(
        {k: v for k, v in w.items() if "batches" not in k},
        path,
        _use_new_zipfile_serialization=False,
    ),
    "old-nested.th": lambda w, path: torch.save(
        {"net": {k: v.t().contiguous().t() if v.ndim == 2 else v for k, v in w.items()}}
        | {"best": np.float64(1), "args": Namespace(lr=1), "twice": [w["0.bias"][2:]] * 2},
        path,
        _use_new_zipfile_serialization=False,
    ),
    "plain.safetensors": save_file,
    "plain.npz": lambda w, path: np.savez(path, **{k: v.numpy() for k, v in w.items()}),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoints(net, name):
    CHECKPOINTS[name](dict(net.state_dict()), name)
    blank = reinitialise(copy.deepcopy(net))
    loaded = cm.models.load_weights(blank, name)
    torch.testing.assert_close(list(loaded.parameters()), list(net.parameters()))
    torch.testing.assert_close(loaded[4].running_var, net[4].running_var)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_checkpoints_that_do_not_fit_or_hold_code_are_refused(net, test):
    weights = dict(net.state_dict())
    for content, message in [
        ({k: v for k, v in weights.items() if k != "7.bias"}, "1 missing, such as 7.bias"),
        (weights | {"9.weight": torch.ones(1)}, "1 left over"),
        (weights | {"7.bias": torch.ones(3)}, "of another shape"),
        ({"state_dict": weights, "extra": Trap()}, "never loaded"),
        (net, "never loaded"),
        ({"model": {k: 0 * v for k, v in weights.items()}, "ema": weights}, "model, ema"),
    ]:
        torch.save(content, "odd.pt")
        assert message in refusal("evaluate", *NET[:3], "odd.pt", *GAME)
    assert figures(*NET[:3], "odd.pt:ema", *GAME)["clean_accuracy"] == accuracy(net, *test)
    np.savez("trap.npz", x=np.array([Trap()]), y=np.array([Trap()]))
    assert "never loaded" in refusal("evaluate", *NET, "--test", "trap.npz", "--eps", 0)
    assert "never loaded" in refusal("evaluate", *NET[:3], "trap.npz", *GAME)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--eps", "8"], "8/255"),
        (["--eps", "-0.1"], "0 or more"),
        (["--limit", "97"], "has 96"),
        (["--model", "nets.py:nett"], "It has: net, table, scaled"),
        (["--model", "none.py:net"], "no file none.py"),
        (["--model", "broken.py:net"], "at line 2: ZeroDivisionError"),
        (["--model", "net.pt"], "goes in --weights"),
        (["--weights", "none.pt"], "no file none.pt"),
        (["--test", "nowhere"], "none of the data sets"),
        (["--test", "nets.py"], "not a folder of images"),
        (["--defense", "tnet"], "Choose from none, "),
        (["--defense", "tent", "--set", "rate=1"], "no setting 'rate'"),
        (["--defense", "nets.py:scaled", "--set", "rate=1"], "doesn't take the settings rate"),
        (["--defense", "dann"], "source"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--mean", "0.4,0.5,0.6"], "for 3 channels"),
        (["--std", "0"], "positive"),
        (["--fail-under", "40"], "40%"),
        (["--bounds", "1"], "LOW,HIGH"),
        (["--classes", "a,b"], "2 class names"),
        (["--png"], "needs --out"),
        (["--out", "net.pt"], "as a folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause(words, message):
    Path("broken.py").write_text("\n1 / 0")
    assert message in refusal("evaluate", *NET, *GAME, *words)


def test_out_holds_one_run():
    first = figures(*NET, *GAME, "--out", "run")
    assert (
        json.loads(Path("run/result.json").read_bytes())
        == first
        == figures(*NET, *GAME, "--out", "run")
    )
    assert "differs in: eps" in refusal(
        "evaluate", *NET, *GAME, "--attacks", "pgd", "--eps", 0.1, "--out", "run"
    )


def test_an_old_checkpoint_runs_no_code_and_must_be_whole(net, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    path, old = tmp_path / "old.pt", {"_use_new_zipfile_serialization": False}
    torch.save(dict(net.state_dict()) | {"trap": Trap()}, path, **old)
    with pytest.raises(cm.InputError, match="pickled"):
        cm.models.load_weights(copy.deepcopy(net), path)
    assert not (tmp_path / "sprung").exists()

    torch.save(net.state_dict(), path, **old)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(cm.InputError, match="damaged"):
        cm.models.load_weights(copy.deepcopy(net), path)
