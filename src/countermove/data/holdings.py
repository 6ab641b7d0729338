"""What the data folder holds: listing, downloading, verifying and importing."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pooch

from countermove.data import colour_digits, corruptions, sets
from countermove.errors import InputError
from countermove.progress import track
from countermove.store.files import writing


@dataclass(frozen=True)
class Holding:
    """A data set in parts. Any one of a part's files is enough, and the last is its download."""

    parts: list[tuple[str, ...]]  # Relative to the data folder
    url: str | None

    def missing(self) -> list[tuple[str, ...]]:
        return [p for p in self.parts if not any((sets.home() / file).exists() for file in p)]

    def files(self) -> list[str]:
        return list(dict.fromkeys(file for part in self.parts for file in part))


def holdings(names: list[str] | None = None) -> dict[str, Holding]:
    """The data sets with these names, or all."""
    digits = [
        f"MNIST/raw/{split}-{kind}-ubyte"
        for split in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    ]
    batches = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    arrays = [f"{corruptions.FOLDER}/{name}.npy" for name in (*corruptions.CORRUPTIONS, "labels")]
    known = {
        "mnist": Holding([(file, f"{file}.gz") for file in digits], sets.MNIST_URL),
        "mnist-m": Holding([colour_digits.places("train"), colour_digits.places("test")], None),
        "cifar10": Holding(
            [(f"cifar-10-batches-bin/{b}.bin", "cifar-10-binary.tar.gz") for b in batches],
            sets.CIFAR_URL,
        ),
        "cifar10-c": Holding([(file, corruptions.ARCHIVE) for file in arrays], sets.CIFAR_C_URL),
    }
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"There is no data set {unknown[0]!r}. Choose from {', '.join(known)}.")
    return {name: known[name] for name in names or known}


def download(names: list[str]) -> list[Path]:
    """Fetch what is missing of these data sets, and return the new files."""
    wanted = {}
    for name, holding in holdings(names).items():
        for part in holding.missing():
            if holding.url is None:
                raise InputError(
                    f"{name} has no stable address. Get it from its publisher, and bring it in "
                    "with 'countermove data import FOLDER'."
                )
            wanted[sets.home() / part[-1]] = holding.url
    return [sets.fetch(url, path) for path, url in wanted.items()]


def verify(names: list[str] | None = None) -> dict[Path, str | None]:
    """Each file that is there, and its fault if it has one."""
    paths = [sets.home() / file for held in holdings(names).values() for file in held.files()]
    return {path: _fault(path) for path in track(paths, "verifying") if path.exists()}


def bring_in(source: Path) -> list[Path]:
    """Copy a data set's file, or those in a folder, into the data folder. Returns the new files."""
    if not source.exists():
        raise InputError(f"There is no file or folder {source}.")
    places = {Path(file).name: file for held in holdings().values() for file in held.files()}
    offered = sorted(source.rglob("*")) if source.is_dir() else [source]
    found = [path for path in offered if path.name in places and path.is_file()]
    if not found:
        raise InputError(
            f"{source} holds no file that is known by its name, such as cifar-10-binary.tar.gz."
        )
    # A list of MNIST-M's images becomes one file, which is far quicker to read.
    packed = {
        colour_digits.places(split)[1]: colour_digits.places(split)[0]
        for split in ("train", "test")
    }
    moves = {sets.home() / packed.get(places[p.name], places[p.name]): p for p in found}
    moves = {place: path for place, path in moves.items() if not place.exists()}
    for path in moves.values():
        if fault := _fault(path):
            raise InputError(f"{fault} Nothing was imported.")
    for place, path in moves.items():
        if path.suffix == ".txt":
            colour_digits.write_images(place, *colour_digits.read_split(path))
            continue
        with path.open("rb") as original, writing(place) as copy:
            shutil.copyfileobj(original, copy)
    return list(moves)


def _fault(path: Path) -> str | None:
    """By the MD5 where one is known, and otherwise by the file's layout."""
    try:
        if path.name in sets.MD5:
            if pooch.file_hash(path, "md5") != sets.MD5[path.name]:
                return f"{path} differs from the published file."
        elif path.suffix == ".npy":
            corruptions.read_array(path)
        else:
            colour_digits.read_split(path)
    except (InputError, OSError) as error:
        return str(error)
    return None
