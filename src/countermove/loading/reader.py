"""From DATA on a command line to inputs in the form that the model takes, and their labels."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from charset_normalizer import from_path
from torch import Tensor, nn

from countermove.data.array_files import open_inputs, read_y
from countermove.data.arrays import is_pixels, read_inputs, read_labels, within_bounds
from countermove.data.classes import class_names, class_numbers
from countermove.data.images import Framing, ImageFiles, find_images, is_visible
from countermove.data.names import load_named
from countermove.data.sets import Split
from countermove.data.spreadsheets import LABEL_COLUMNS, Sheet, read_sheet
from countermove.errors import InputError
from countermove.progress import say
from countermove.protocols import Rows
from countermove.referee.model import Subject, in_layout, layout_of
from countermove.runtime.device import total_memory
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed
from countermove.threat import Bounds

SHEETS, ARRAYS = (".csv", ".tsv", ".txt"), (".npz", ".npy")
_SCAN_VALUES = 2**21


@dataclass(frozen=True)
class Prepared:
    """Rows as they are stored, changed on the way out."""

    stored: Rows
    change: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.change(self.stored[rows.cpu()])


@dataclass
class Reader:
    """It keeps what the first data set settles, the class names and columns, for the others."""

    model: nn.Module  # A private copy
    device: torch.device
    bounds: Bounds
    framing: Framing | None
    label: str | None
    names: list[str] | None
    scratch: Path
    columns: list[str] = field(default_factory=list)

    def labelled(self, spec: str, split: Split, limit: int | None = None) -> Labelled:
        path, named = Path(spec).expanduser(), self._named(spec, split)
        inputs: Rows
        labels: Any
        if named:
            inputs, labels = named
        elif path.suffix.lower() in ARRAYS and path.is_file():
            inputs, labels = self._arrays(path), read_y(path)
            labels = (
                labels.astype(str).ravel().tolist()
                if labels.dtype.kind in "US"
                else read_labels(labels, f"y in {spec}", len(inputs))
            )
        elif path.is_dir():
            inputs = self._images(path)
            inputs, labels = _in_class_folders(inputs)
        elif (sheet := self._sheet(path)).labels is None:
            raise InputError(
                f"{spec} has no column named {' or '.join(LABEL_COLUMNS)}. "
                "Say which holds the labels with --label."
            )
        else:
            inputs, labels = sheet.x, sheet.labels
        if len(labels) != len(inputs):
            raise InputError(f"{spec} has {len(inputs)} inputs, but {len(labels)} labels.")
        if not isinstance(labels, Tensor):
            labels = self._numbered(labels, inputs, path)
        rows = _chosen(len(inputs), limit, spec, first=bool(named))
        if 3 * len(rows) * inputs[rows[:1]].nbytes > total_memory(self.device):
            raise InputError(
                f"The {len(rows)} inputs of {spec} won't fit in memory. Take fewer with --limit."
            )
        return inputs[rows], labels[rows]

    def unlabelled(self, spec: str) -> tuple[Rows, Sequence[str | int]]:
        """Inputs that stay on disk where they can, and a name for each."""
        path = Path(spec).expanduser()
        if named := self._named(spec, "test"):
            return self._checked(named[0], spec), range(len(named[0]))
        if path.suffix.lower() in ARRAYS and path.is_file():
            return (arrays := self._arrays(path)), range(len(arrays))
        if path.suffix.lower() in SHEETS and path.is_file():
            sheet = self._sheet(path)
            return self._checked(sheet.x, spec), sheet.names or range(len(sheet.x))
        return (images := self._images(path)), images.names

    def _named(self, spec: str, split: Split) -> Labelled | None:
        if Path(spec).expanduser().exists():
            return None
        (x, y), known = load_named(spec, split)
        if x.shape[1] == 1:
            x = self._grey_or_colour(x, spec)
        if self.names is None and len(known) == self._classes(x):
            self.names = known
        return x, y

    def _grey_or_colour(self, x: Tensor, spec: str) -> Tensor:
        """Grey digits, also for a model that takes MNIST-M's three channels."""
        for images in x, x.expand(-1, 3, -1, -1):
            with suppress(InputError):
                in_layout(self.model, images, spec, self.device)
                return images
        return x

    def _arrays(self, path: Path) -> Rows:
        return self._checked(open_inputs(path, Path(mkdtemp(dir=self.scratch))), str(path))

    def _checked(self, stored: Rows, name: str) -> Rows:
        """Go through all the inputs once, so that a fault shows before any work is done."""
        first, peak = stored[torch.arange(1)], 0.0
        parts = torch.arange(len(stored)).split(max(_SCAN_VALUES // max(first.numel(), 1), 1))
        if not first.is_floating_point():
            peak = max(float(read_inputs(stored[rows], name, None).max()) for rows in parts)
        scale = 255 if is_pixels(first, peak, self.bounds) else 1
        arrange = layout_of(self.model, read_inputs(first, name, None) / scale, name, self.device)

        def change(x: Tensor) -> Tensor:
            return within_bounds(arrange(read_inputs(x, name, None) / scale), name, self.bounds)

        for rows in parts:
            change(stored[rows])
        return Prepared(stored, change)

    def _images(self, path: Path) -> ImageFiles:
        """With the number of channels that the model takes."""
        images, errors = find_images(path, self.framing), []
        for channels in 3, 1, 4:
            images = replace(images, channels=channels)
            sample = images[torch.arange(1)]
            try:
                in_layout(self.model, sample, f"the images in {path}", self.device)
            except InputError as error:
                errors.append(error)
            else:
                return images
        raise InputError(f"{errors[0]} Grey fails too. If it is their size, set --size.")

    def _sheet(self, path: Path) -> Sheet:
        if path.suffix.lower() not in SHEETS:
            raise InputError(f"{path} is not a folder of images, an .npz file or a CSV file.")
        sheet = read_sheet(path, self.label)
        self.columns = self.columns or sheet.columns
        if sheet.columns == self.columns:
            return sheet
        if sorted(sheet.columns) != sorted(set(self.columns)):
            odd = sorted(set(sheet.columns) ^ set(self.columns))
            raise InputError(f"The CSV files differ in these columns: {', '.join(odd[:12])}.")
        return replace(sheet, x=sheet.x[:, [sheet.columns.index(name) for name in self.columns]])

    def _numbered(self, labels: list[str], inputs: Rows, path: Path) -> Tensor:
        if self.names is None:
            found, classes = set(labels), self._classes(inputs)
            if path.is_dir():  # An empty folder may still be a class
                every = {
                    item.name for item in path.iterdir() if item.is_dir() and is_visible(item.name)
                }
                found = every if len(every) == classes else found
            self.names = class_names(found, classes, str(path))
        return torch.tensor(class_numbers(labels, self.names, str(path)))

    def _classes(self, inputs: Rows) -> int:
        x = in_layout(
            self.model, inputs[torch.arange(min(len(inputs), 2))], "the inputs", self.device
        )
        return Subject.of(self.model, x.to(self.device)).classes


def read_class_names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    if os.path.isfile(path := os.path.expanduser(text)):
        text = str(from_path(path).best() or "").removeprefix("\ufeff")
    elif "," not in text:
        raise InputError(
            f"--classes takes names with commas between them, or a file, not {text!r}."
        )
    lines = [line for line in text.splitlines() if line.strip()]
    return [name.strip() for name in (lines if len(lines) > 1 else text.split(",")) if name.strip()]


def _in_class_folders(images: ImageFiles) -> tuple[ImageFiles, list[str]]:
    names = [name for name in images.names if "/" in name]
    if not names:
        raise InputError(
            f"{images.folder} needs one subfolder for each class, with the images in those."
        )
    if len(names) < len(images):
        say(f"Skipped {len(images) - len(names)} images that are in no class's folder.")
    return replace(images, names=names), [name.partition("/")[0] for name in names]


def _chosen(count: int, limit: int | None, spec: str, first: bool) -> Tensor:
    """A data set's first rows, as is the custom. A draw from files, which may be sorted."""
    if limit is not None and limit > count:
        raise InputError(f"--limit asks for {limit} inputs, but {spec} has {count}.")
    return (
        (torch.arange(count) if first else Seed(0).child("limit").permutation(count))[:limit]
        .sort()
        .values
    )
