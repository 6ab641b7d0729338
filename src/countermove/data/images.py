"""Image files, read when they are asked for."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from countermove.errors import InputError
from countermove.progress import say, track

_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TURNED = 274  # The EXIF tag for orientation. From 5 on, width and height change places


@dataclass(frozen=True)
class Framing:
    """Scale an image until its middle `share` covers `size`, and cut that out."""

    size: tuple[int, int]  # Height and width
    share: float = 1.0
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def __call__(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        if image.size == (width, height):
            return image
        return ImageOps.fit(image, (width, height), self.resampling, (1 - self.share) / 2)


@dataclass(frozen=True)
class ImageFiles:
    folder: Path
    names: list[str]  # Relative to the folder
    framing: Framing | None = None
    channels: int = 3

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Tensor) -> Tensor:
        x = torch.empty(len(rows), *self.shape)
        for index, row in enumerate(track(rows.tolist(), "reading images")):
            x[index] = self._read(self.names[row])
        return x

    @cached_property
    def shape(self) -> torch.Size:
        return self._read(self.names[0]).shape

    def _read(self, name: str) -> Tensor:
        try:
            with Image.open(self.folder / name, formats=_FORMATS) as stored:
                image = _in_eight_bits(ImageOps.exif_transpose(stored) or stored, name)
                # Through RGBA, since a palette may hold transparency.
                image = image.convert("RGBA" if image.mode == "P" else image.mode)
                image = image.convert(_MODES[self.channels])
        except (OSError, SyntaxError) as error:
            raise InputError(f"{self.folder / name} is damaged ({error}). Remove it.") from error
        pixels = np.array(self.framing(image) if self.framing else image)
        return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1) / 255


def _in_eight_bits(image: Image.Image, name: str) -> Image.Image:
    if image.mode == "F":
        raise InputError(f"{name} holds floats of no known range. Pass such data as an .npz file.")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them
        return Image.fromarray((np.array(image) / 257).round().clip(0, 255).astype(np.uint8))
    return image


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "__pycache__", "@eaDir")


def find_images(path: Path, framing: Framing | None) -> ImageFiles:
    """The images in a folder and below it, by name, or the one image `path`."""
    folder, names = (path, _walk(path)) if path.is_dir() else (path.parent, [path.name])
    images, skipped, sizes = [], [], {}
    for name in track(names, "listing files"):
        if size := _size_of(folder / name):
            images.append(name)
            sizes[size] = name
        else:
            skipped.append(name)
    if not images:
        raise InputError(f"{path} holds no images. These kinds are read: {', '.join(_FORMATS)}.")
    if skipped:
        say(f"Skipped {len(skipped)} files that are not images, such as {skipped[0]!r}.")
    if len(sizes) > 1 and framing is None:
        two = " and ".join(f"{name} is {w}×{h}" for (w, h), name in list(sizes.items())[:2])
        raise InputError(f"The images in {path} differ in size: {two}. Choose one with --size.")
    return ImageFiles(folder, images, framing)


def _walk(folder: Path) -> list[str]:
    names = []
    for root, folders, files in os.walk(folder, followlinks=True):
        here = Path(root)
        above = {parent.resolve() for parent in (here, *here.parents)}  # A link may lead back up
        folders[:] = [f for f in folders if is_visible(f) and (here / f).resolve() not in above]
        inside = here.relative_to(folder)
        names += [(inside / file).as_posix() for file in files if is_visible(file)]
    return sorted(names)


def _size_of(path: Path) -> tuple[int, int] | None:
    if path.exists() and not path.is_file():
        return None
    try:
        with Image.open(path, formats=_FORMATS) as image:
            width, height = image.size
            # Without EXIF in its header, asking a PNG for it would decode the image.
            turned = "exif" in image.info and image.getexif().get(_TURNED, 1) >= 5
            return (height, width) if turned else (width, height)
    except UnidentifiedImageError:
        return None
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read: {error}") from error
