"""CIFAR-10-C, MNIST-M, their generators, and `countermove data`."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import figures, refusal
from PIL import Image
from test_data_files import publish, server  # noqa: F401
from typer.testing import CliRunner

import countermove as cm
from countermove.cli.data import data_app
from countermove.data import sets
from countermove.data.generators import plasma
from countermove.data.names import load_named

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def files(server, monkeypatch):  # noqa: F811
    """What the loopback server offers. Every address points at it."""
    monkeypatch.setattr(sets, "CIFAR_C_URL", sets.CIFAR_URL)
    return server


def data(*words, status=0):
    done = CliRunner().invoke(data_app, [*map(str, words), "--json"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stderr if status == 2 else json.loads(done.stdout)


def release():
    """Ten pictures. A pixel's channels are its picture, its severity and its corruption."""
    arrays = {"labels": np.tile(np.arange(10, dtype="u1"), 5)}
    for number, name in enumerate(cm.data.CORRUPTIONS):
        pixels = np.array([(row % 10, row // 10 + 1, number) for row in range(50)], "u1")
        arrays[name] = np.broadcast_to(pixels[:, None, None], (50, 32, 32, 3))
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, array in arrays.items():
            np.save("array.npy", array)
            archive.add("array.npy", f"CIFAR-10-C/{name}.npy")
    return packed.getvalue()


def marks(x):
    return (255 * x[:, :, 0, 0]).round().long().T.tolist()


def test_cifar10c_by_corruption_and_severity(files, monkeypatch):
    publish(files, monkeypatch, "CIFAR-10-C.tar", whole := release())
    files["CIFAR-10-C.tar"] = whole[:5000]
    assert "nothing was kept" in data("download", "cifar10-c", status=2)
    assert data("list")["sets"]["cifar10-c"] == "missing"
    files["CIFAR-10-C.tar"] = whole
    assert len(data("download", "cifar10-c")["written"]) == 1
    files.clear()
    assert data()["sets"]["cifar10-c"] == "present"
    for severity in range(1, 6):
        x, y = cm.data.cifar10c("shot_noise", severity)
        assert marks(x) == [y.tolist(), [severity] * 10, [1] * 10]
    (x, _), names = load_named("CIFAR-10-C:Glass-Blur:3:test", "train")
    assert (marks(x), names[0]) == ([[8, 9], [3, 3], [4, 4]], "airplane")

    x, y = cm.data.cifar10c("fog", split="train")
    pictures, severities, _ = marks(x)
    assert pictures == y.tolist() == [*range(8)] * 5
    assert len(set(zip(pictures, severities, strict=True))) == 40
    assert set(severities[:5]) == {1, 2, 3, 4, 5}

    np.save("data/CIFAR-10-C/fog.npy", np.zeros((10, 32, 32, 3), "u1"))
    with pytest.raises(cm.InputError, match="10 images, for 50 labels"):
        cm.data.cifar10c("fog", 1)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("spec", "role", "cause"),
    [
        ("cifar10-c:fog:6", "test", "1 to 5"),
        ("cifar10-c:smog:5", "test", "gaussian_noise"),
        ("cifar10-c", "test", "CORRUPTION:SEVERITY"),
        ("cifar10-fog:5", "train", "made of test images"),
        ("mnist-m", "test", "countermove data import"),
    ],
)
def test_bad_names_are_refused(spec, role, cause):
    with pytest.raises(cm.InputError, match=cause):
        load_named(spec, role)


def test_the_plasmas_roughness_is_the_recipes():
    """A last-round centre is its four corners' mean plus noise, which falls by decay² a round."""
    field = plasma(400, 32, 1.75, torch.Generator().manual_seed(0))

    def noise(grid):
        corners = grid[:, ::2, ::2] + grid[:, ::2, ::2].roll(-1, 1)
        return (grid[:, 1::2, 1::2] - (corners + corners.roll(-1, 2)) / 4).std()

    assert noise(field[:, ::2, ::2]) / noise(field) == pytest.approx(1.75**2, rel=0.03)
    seam, inside = field[:, 0] - field[:, -1], field[:, 0] - field[:, 1]
    assert seam.std() / inside.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("severity", "strength"), [(1, 0.2), (3, 0.75), (5, 1.5)])
def test_fog_on_flat_grey_spans_its_closed_form(severity, strength):
    x, state = torch.full((8, 3, 32, 32), 0.61), torch.get_rng_state()
    foggy = 255 * cm.data.fog(x, severity)
    assert set(foggy.amax((1, 2, 3)).round().tolist()) == {int(255 * 0.61)}
    assert set(foggy.amin((1, 2, 3)).round().tolist()) == {int(255 * 0.61**2 / (0.61 + strength))}
    assert torch.equal(foggy[:, 0], foggy[:, 2])
    assert not torch.equal(foggy[0], foggy[1])
    assert torch.equal(foggy, 255 * cm.data.fog(x, severity))
    assert not torch.equal(foggy, 255 * cm.data.fog(x, severity, seed=1))
    assert torch.equal(state, torch.get_rng_state())
    assert (x == 0.61).all()


def test_mnist_m_is_the_difference_from_a_patch(test):
    Path("photos").mkdir()
    for name, side in ("a", 60), ("b", 90):  # A pixel holds its own row, column and photograph
        rows, columns = np.indices((side, side), dtype="u1")
        Image.fromarray(np.dstack([rows, columns, 0 * rows + side])).save(f"photos/{name}.png")
    data("mnist-m", "--photos", "photos", "--of", "digits", "--out", "made.npz")
    with np.load("made.npz") as made:
        x, y = made["x"][:96].astype(int), made["y"][:96]
    corners = x[:, :1, :1]  # A digit's corner is black, so the patch shows there
    patches = corners + np.dstack([*np.indices((28, 28)), np.zeros((28, 28))])
    assert (x == abs(patches - (255 * test[0]).round().permute(0, 2, 3, 1).numpy())).all()
    assert (set(corners[..., 2].flat), y.tolist()) == ({60, 90}, test[1].tolist())
    assert len(np.unique(corners, axis=0)) > 80
    again = "fog", "--severity", 1, "--of", "digits", "--out", "made.npz"
    assert "must be a new file" in data(*again, status=2)
    Image.new("RGB", (20, 40)).save("photos/c.png")
    with pytest.raises(cm.InputError, match=r"c\.png is under 28×28"):
        cm.data.blend_with_photos(test[0], "photos")


@pytest.mark.usefixtures("files")
def test_mnist_m_from_its_publishers_folder(monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype="u1")
    Path("got/mnist_m/mnist_m_test").mkdir(parents=True)
    for row, image in enumerate(pixels):
        Image.fromarray(image).save(f"got/mnist_m/mnist_m_test/{row}.png")
    Path("got/mnist_m/mnist_m_test_labels.txt").write_text("0.png 7\n1.png 2\n2.png 1\n")
    expected = torch.tensor(pixels[:, 2:30, 2:30]).permute(0, 3, 1, 2) / 255
    assert [Path(file).name for file in data("import", "got")["written"]] == ["mnist-m-test.npz"]
    assert data()["sets"]["mnist-m"] == "partly present"
    assert "no stable address" in data("download", "mnist-m", status=2)
    for folder in "got", "data":
        monkeypatch.setenv("COUNTERMOVE_DATA", folder)
        torch.testing.assert_close(cm.data.mnist_m("test"), (expected, torch.tensor([7, 2, 1])))

    model = "--model", "countermove.models:dann_digit_net", "--model-set", "channels=3"
    for name in "mnist-m", "digits":  # Grey digits are given three channels too
        assert "robust_accuracy" in figures(*model, "--test", name, "--limit", 3, "--eps", 0)
    assert "has 3" in refusal("evaluate", *model, "--test", "mnist-m", "--limit", 4, "--eps", 0)


def test_import_and_verify_go_by_the_md5(files, monkeypatch):
    records = np.random.default_rng(0).integers(10, size=(5, 3073), dtype="u1").tobytes()
    publish(files, monkeypatch, "test_batch.bin", records)
    Path("test_batch.bin").write_bytes(records[:-1])
    assert "Nothing was imported" in data("import", "test_batch.bin", status=2)
    assert "nothing to verify" in data("verify", status=2)
    Path("test_batch.bin").write_bytes(records)
    (copy,) = data("import", "test_batch.bin")["written"]
    assert data("verify", "cifar10") == {"sound": [copy], "damaged": {}}

    x, y = cm.data.cifar10("test")
    (foggy, labels), _ = load_named("cifar10-fog:2", "test")
    torch.testing.assert_close((foggy, labels), (cm.data.fog(x, 2), y))

    Path(copy).write_bytes(records[::-1])
    assert data("import", "test_batch.bin")["written"] == []
    assert list(data("verify", status=1)["damaged"]) == [copy]
