"""The finished pieces of a run, as a tree. A resumed run walks the same path and finds them."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from countermove.store.files import write_whole


@dataclass(frozen=True)
class Page:
    tensors: dict[str, Tensor]
    notes: dict[str, Any]


@dataclass(frozen=True)
class Journal:
    """A node of the tree. Without a folder it keeps nothing."""

    folder: Path | None = None

    def at(self, *names: str | int) -> Journal:
        if self.folder is None:
            return self
        # Users name attacks, so a name is never a path.
        return Journal(self.folder / hashlib.sha256(repr(names).encode()).hexdigest()[:12])

    def read(self, device: torch.device) -> Page | None:
        if self.folder is None:
            return None
        try:
            with safe_open(self.folder.with_suffix(".safetensors"), "pt") as file:
                names = file.keys()
                tensors = {name: file.get_tensor(name).to(device, copy=True) for name in names}
                return Page(tensors, json.loads(file.metadata()["notes"]))
        except OSError, SafetensorError:  # Not done yet, or cut short by a power failure
            return None

    def write(self, tensors: dict[str, Tensor], **notes: Any) -> Page:
        """Record this piece, and drop the pieces that it was made of."""
        if self.folder is not None:
            plain = {
                name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
                for name, tensor in tensors.items()
            }
            data = save(plain, {"notes": json.dumps(notes)})
            write_whole(self.folder.with_suffix(".safetensors"), data)
            shutil.rmtree(self.folder, ignore_errors=True)
        return Page(tensors, notes)
