"""Folders, arrays, spreadsheets and downloads give the clean result, or say why they can't."""

import gzip
import hashlib
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NET, accuracy, figures, refusal, write_images
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import countermove as cm
from countermove.data import sets
from countermove.data.spreadsheets import read_sheet

pytestmark = pytest.mark.usefixtures("project")
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def read(data, *words, model=NET):
    """The inputs and labels that the command made of `data`, in an order of their own."""
    figures(*model, "--test", data, "--eps", 0, "--out", "run", *words)
    result = cm.load_result("run")
    return in_order(result.adversarial, result.labels)


def in_order(x, y):
    order = (x.flatten(1).double() @ torch.arange(x[0].numel()).double().sqrt()).argsort()
    return x[order].float(), y[order]


def turned(image):
    image = image.rotate(90)
    exif = image.getexif()
    exif[274] = 6
    image.save = lambda path, save=image.save: save(path, exif=exif)
    return image


FOLDERS = {
    "grey": {},
    "rgb": {"change": lambda image: image.convert("RGB"), "suffix": "BMP"},
    "rgba": {"change": lambda image: image.convert("RGBA")},
    "palette": {"change": lambda image: image.convert("P")},
    "16-bit": {"change": lambda image: Image.fromarray(np.array(image).astype("u2") * 257)},
    "exif": {"change": turned},
    "padded": {"name": "{:03}".format},
    "named": {"name": lambda label: "abcdefghij"[label]},
    "nested": {"name": "{}/more".format},
}


@pytest.mark.parametrize("form", FOLDERS.values(), ids=FOLDERS)
def test_image_folders(test, form):
    write_images("images", *test, **form)
    Path("images/.ipynb_checkpoints").mkdir()
    inside = min(path for path in Path("images").glob("[0-9a-z]*"))
    for stray in "images/README.md", inside / "Thumbs.db", inside / "._1.png", inside / "no.png":
        Path(stray).write_text("not an image")
    (inside / "loop").symlink_to(inside.resolve().parent)
    torch.testing.assert_close(read("images"), in_order(*test))


def test_some_of_the_classes(test):
    x, y = (values[test[1] % 3 == 1] for values in test)
    write_images("numbers", x, y)
    write_images("words", x, y, lambda label: WORDS[label].title())
    torch.testing.assert_close(read("numbers"), in_order(x, y))
    assert "--classes" in refusal("evaluate", *NET, "--test", "words", "--eps", 0)
    Path("classes.txt").write_text("\n\n".join(WORDS), "utf-16")
    expected = figures(*NET, "--test", "numbers", "--eps", 0)["clean_accuracy"]
    for classes in ", ".join(WORDS), "classes.txt":
        assert (
            figures(*NET, "--test", "words", "--eps", 0, "--classes", classes)["clean_accuracy"]
            == expected
        )


def test_folders_that_are_refused(test):
    write_images("cased", *test, lambda label: "aBcdefghij"[label])
    write_images("sizes", *test)
    Image.new("L", (56, 40)).save("sizes/0/large.png")
    write_images("damaged", *test)
    file = next(Path("damaged").glob("*/*.png"))
    file.write_bytes(file.read_bytes()[:70])
    for folder, message in [
        ("cased", "letter case"),
        ("sizes", "--size"),
        ("sizes/1", "subfolder"),
        ("damaged", file.name),
    ]:
        assert message in refusal("evaluate", *NET, "--test", folder, "--eps", 0)
    assert len(read("sizes", "--size", 28)[0]) == 97


def test_limit_draws_from_a_sorted_folder(test):
    write_images("images", *test)
    assert len(read("images", "--limit", 30)[1].unique()) >= 8


def test_a_sorted_test_set_gives_the_shuffled_result(net):
    x, y = (values[:600] for values in cm.data.digits())
    rows = y.argsort()

    def clean(x, y, **keywords):
        labels = cm.predict(net, cm.defenses.BatchNorm(), x, batch_size=60, **keywords)
        return float((labels == y).float().mean())

    assert clean(x[rows], y[rows]) == pytest.approx(clean(x, y), abs=0.015)
    assert clean(x[rows], y[rows], order="given") < clean(x, y) - 0.02


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x, y: {"X": (255 * x[:, 0]).round().astype("u1"), "Y": np.eye(10)[y]},
        lambda x, y: {"images": np.asfortranarray(x.transpose(0, 2, 3, 1)), "labels": y[:, None]},
        lambda x, y: {"x": x.astype(">f8"), "y": np.array(list("abcdefghij"))[y]},
    ],
)
def test_npz_files(test, arrays):
    np.savez_compressed("other.npz", **arrays(*(values.numpy() for values in test)))
    torch.testing.assert_close(read("other.npz"), in_order(*test))


def test_the_shipped_digits_by_name(net):
    x, y = (values[:50] for values in cm.data.digits())
    found = figures(*NET, "--test", "Digits", "--limit", 50, "--source", "digits", "--eps", 0)
    assert (found["clean_accuracy"], found["settings"]["source_inputs"]) == (
        accuracy(net, x, y),
        4000,
    )


def test_a_csv_is_tabular_data_with_no_bounds(linear):
    torch.save(linear.model.state_dict(), "table.pt")
    rows = [[f"f{i}" for i in range(20)] + ["Label"]]
    rows += [[*map(repr, x.tolist()), "abcde"[y]] for x, y in zip(linear.x, linear.y, strict=True)]
    Path("test.csv").write_text("\n".join(map(",".join, rows)))
    model = "--model", "nets.py:table", "--weights", "table.pt"
    found = figures(*model, "--test", "test.csv", "--eps", 0.6, "--attacks", "apgd")
    assert found["robust_accuracy"] == linear.robust_accuracy(0.6)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.integers(0, 99),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (", ", ".")]),
    st.sampled_from(["", "Results, 2026\n\n", "Run 5{0}{0}\n{0}{0}\n", "sep={0}\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([None, "", "ID"]),
    st.integers(1, 5),
    st.integers(1, 6),
)
def test_spreadsheet_habits(seed, signs, title, ending, encoding, index, width, count):
    rng, (separator, point) = np.random.default_rng(seed), signs
    x, y, at = (
        rng.normal(size=(count, width)).round(2),
        rng.choice(["cat", "dög"], count),
        rng.integers(width + 1),
    )
    rows = [
        [f"f{i}" for i in range(width)],
        *([str(v).replace(".", point) for v in row] for row in x),
    ]
    for number, (row, label) in enumerate(zip(rows, [" LABEL", *y], strict=True)):
        row.insert(at, label)
        row[:0] = [] if index is None else [str(number) if number else index]
    text = title.format(separator) + ending.join(map(separator.join, rows)) + ending
    Path("t.csv").write_bytes(text.encode(encoding))
    sheet = read_sheet(Path("t.csv"), None)
    assert (sheet.x.tolist(), sheet.labels) == (x.tolist(), y.tolist())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,y\n1,2,0\n1,,1", "line 3, column 'b'"),
        ("a,b,y\n,,0\n1,2,1", "line 2, column 'a'"),
        ("a,b,y\nNA,NA,cat\n1,2,dog", "line 2, column 'a'"),
        ("# a,b,y\n1,2,0\n#N/A,2,0", "line 3, column 'a'"),
        ("a,b,y\n1,nan,0", "not a finite number"),
        ("a,b,y\n1,2,0\n1,2\n3,4,1", "line 3, has 2 cells"),
        ("a,b,y\n1,2,", "has no label"),
        ("a;b;y\n1,234;2;0", "ambiguous"),
        ("a;b;y\n1.234;2,5;0", "ambiguous"),
        ("a,class,target\n1,2,0", "--label"),
        ("a,b,y", "no rows"),
        ("", "no rows"),
    ],
)
def test_ambiguous_spreadsheets_are_refused(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(cm.InputError, match=message):
        read_sheet(Path("t.csv"), None)


class Dropped(bytes):
    """A file whose connection ends before the length that was promised."""


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves the files of a dictionary on loopback, in place of both publishers."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path[1:] in files else 404)
            if isinstance(files.get(self.path[1:]), Dropped):
                self.send_header("Content-Length", "1000000")
            self.end_headers()
            self.wfile.write(files.get(self.path[1:], b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        for name in "MNIST_URL", "CIFAR_URL":
            monkeypatch.setattr(sets, name, f"http://127.0.0.1:{http.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("COUNTERMOVE_DATA", str(tmp_path / "data"))
        yield files
        http.shutdown()


def publish(files, monkeypatch, name, data):
    files[name] = data
    monkeypatch.setitem(sets.MD5, name, hashlib.md5(data).hexdigest())


def test_a_broken_download_is_never_cached(server, monkeypatch, test):
    name, pixels = "t10k-images-idx3-ubyte.gz", (255 * test[0]).round().byte().numpy().tobytes()
    publish(server, monkeypatch, name, whole := gzip.compress(bytes(16) + pixels))
    publish(
        server,
        monkeypatch,
        "t10k-labels-idx1-ubyte.gz",
        gzip.compress(bytes([0] * 8 + test[1].tolist())),
    )
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for broken in whole[:100], Dropped(whole[:100]), flipped, b"<html>Busy</html>", b"", None:
        server[name] = broken
        if broken is None:
            del server[name]  # 404
        with pytest.raises(cm.InputError, match="nothing was kept"):
            cm.data.mnist("test")
        assert not [path for path in Path("data").rglob("*") if path.is_file()]
    server[name] = whole
    torch.testing.assert_close(cm.data.mnist("test"), test)
    server.clear()
    torch.testing.assert_close(cm.data.mnist("test"), test)


def test_cifar10_from_its_archive(server, monkeypatch):
    records = np.random.default_rng(0).integers(10, size=(3, 3073), dtype="u1")
    records.tofile("batch")
    with tarfile.open("archive", "w:gz") as archive:
        archive.add("batch", "cifar-10-batches-bin/test_batch.bin")
    publish(server, monkeypatch, "cifar-10-binary.tar.gz", Path("archive").read_bytes())
    x, y = cm.data.cifar10("test")
    assert (y.tolist(), round(255 * x[2, 1, 0, 3].item())) == (
        records[:, 0].tolist(),
        records[2, 1028],
    )
