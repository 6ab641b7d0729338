"""`countermove predict`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NET, command, refusal, write_images

import countermove as cm
from countermove.data.images import ImageFiles

pytestmark = pytest.mark.usefixtures("project")


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_names_labels_and_confidences(net, test):
    write_images("images", *test, lambda label: "")
    rows = rows_of(command("predict", "images", *NET).stdout)
    confidence, labels = net(test[0]).softmax(1).max(1)
    assert [row["name"] for row in rows] == [f"{row:03}.png" for row in range(96)]
    assert [int(row["label"]) for row in rows] == labels.tolist()
    assert [float(row["confidence"]) for row in rows] == pytest.approx(
        confidence.tolist(), abs=1e-5
    )


def test_a_stream_is_read_a_batch_at_a_time_and_agrees_with_the_library(net, test, monkeypatch):
    x, y = (values[:300] for values in cm.data.digits())
    write_images("images", x, y, lambda label: "")
    np.save("x.npy", (255 * x[:, 0]).round().byte())
    sizes, fetch = [], ImageFiles.__getitem__
    monkeypatch.setattr(
        ImageFiles, "__getitem__", lambda self, rows: sizes.append(len(rows)) or fetch(self, rows)
    )
    expected = cm.predict(net, cm.defenses.Tent(lr=0.1), x, batch_size=70)
    assert not expected.equal(cm.predict(net, None, x))
    for data in "images", "x.npy":
        done = command(
            "predict",
            data,
            *NET,
            "--defense",
            "tent",
            "--set",
            "lr=0.1",
            "--batch-size",
            70,
            "--json",
        )
        assert [row["label"] for row in json.loads(done.stdout)] == expected.tolist()
    assert max(sizes) == 70


def test_a_dark_batch_is_scaled_like_the_rest(net, test):
    pixels = (255 * test[0]).round().byte()
    pixels[:48] = pixels[:48] > 0
    np.save("x.npy", pixels)
    words = "--defense", "nets.py:scaled", "--batch-size", 48, "--order", "given"
    rows = rows_of(command("predict", "x.npy", *NET, *words).stdout)
    assert [int(row["label"]) for row in rows] == net(pixels / 255).argmax(1).tolist()


def test_names_stay_text(test):
    names = ["=1+1", "<script>", "+a", "@b", 'c",d;=2', "-e"]
    write_images("images", test[0][:6], torch.arange(6), names.__getitem__)
    command(
        "predict",
        "images",
        *NET,
        "--classes",
        ",".join(f"={i}+1" for i in range(10)),
        "--out",
        "labels.csv",
    )
    rows = rows_of(Path("labels.csv").read_text())
    assert [row["name"].partition("/")[0] for row in rows] == [
        "'+a",
        "'-e",
        "<script>",
        "'=1+1",
        "'@b",
        'c",d;=2',
    ]
    assert all(row["class"] == f"'={row['label']}+1" for row in rows)


def test_nothing_is_overwritten_and_faults_show_first(test):
    Path("labels.csv").write_text("precious")
    assert "--overwrite" in refusal("predict", "test.npz", *NET, "--out", "labels.csv")
    x = test[0].numpy().copy()
    x[-1] = np.nan
    for broken, message in (x, "NaN"), (255 * test[0], "x / 255"), (x[:0], "no inputs"):
        np.save("x.npy", broken)
        words = "--defense", "nets.py:scaled", "--out", "labels.csv", "--overwrite"
        printed = refusal("predict", "x.npy", *NET, *words)
        assert message in printed
        assert "adapting" not in printed
    assert Path("labels.csv").read_text() == "precious"
    assert not list(Path().glob(".*"))
    command("predict", "test.npz", *NET, "--out", "labels.csv", "--overwrite")
    assert len(rows_of(Path("labels.csv").read_text())) == 96
