"""`predict` for a service: the defense's state lives on from call to call."""

import json
import os
import threading
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from countermove.data.arrays import read_inputs
from countermove.errors import InputError
from countermove.protocols import Defense
from countermove.referee.api import home, scope
from countermove.referee.defender import Defender, takes_state
from countermove.referee.game import seat_defender
from countermove.referee.lineup import name_of
from countermove.referee.model import in_layout, private_model
from countermove.referee.options import Options
from countermove.runtime.device import Device, choose_device
from countermove.runtime.seeds import Seed
from countermove.store.files import write_whole
from countermove.store.fingerprint import fingerprint
from countermove.store.objects import Reader, Writer
from countermove.threat import Bounds

_FORMAT, _KEY = 1, "countermove-stream"
_FEW = 8  # Rows of the made-up batch that shows what a state is made of


class Stream:
    """Each call is one batch, or several if it is longer than `batch_size`.

    Calls from several threads take turns, and one that fails leaves the state as it was.
    """

    def __init__(
        self,
        model: Any,
        defense: Defense | None = None,
        *,
        source: Any = None,
        bounds: Bounds = (0, 1),
        batch_size: int | None = None,
        seed: int | None = None,
        device: Device = None,
    ) -> None:
        takes_state(defense)
        self._options = Options(bounds=bounds, batch_size=batch_size, order="given", seed=seed)
        self._device, self._lock = choose_device(device), threading.RLock()
        self._model, self._defense = private_model(model, self._device), defense
        self._source = source
        self._defender: Defender | None = None
        self._size = batch_size or getattr(defense, "default_batch_size", None)
        self._shape: list[int] = []  # Of one input
        self._named: dict[str, Any] | None = None
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        with self._lock:
            self.state: Any = None
            self.batches = 0

    def predict(self, x: Any) -> Tensor:
        """A class for each input, or -1 where it is rejected or NaN."""
        with self._lock, scope(self._options, False) as root:
            inputs = read_inputs(x, "x", self._options.bounds)
            if list(inputs.shape[1:]) != self._shape:
                inputs = in_layout(self._model, inputs, "x", self._device)
            inputs = inputs.to(self._device)
            defender, state, count, labels = self._seated(inputs), self.state, self.batches, []
            size = defender.subject.chunk if defender.independent else self._size or len(inputs)
            for batch in inputs.split(size):
                move = defender.move(batch, state, root.child("scorer").child(0).child(count))
                state, count = move.state, count + 1
                labels.append(defender.labels_in(move))
            self.state, self.batches = state, count
            return torch.cat(labels).clamp(min=-1).to(home(x))

    __call__ = predict

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file. Only an earlier file of a stream like this is replaced."""
        path = Path(path).expanduser()
        with self._lock:
            if path.exists():
                self._open(path, "Choose another file.")
            writer = Writer()
            root = writer.write(self.state)
            notes = {"format": _FORMAT, "batches": self.batches, "shape": self._shape}
            notes |= self._identity() | {"root": root, "nodes": writer.nodes}
            self._state_in(notes, writer.tensors)  # What can't be read back is refused now
            write_whole(path, save(writer.tensors, {_KEY: json.dumps(notes)}))

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Go on from a file that a stream with this model and defense saved."""
        with self._lock:
            notes, tensors = self._open(Path(path).expanduser(), "Nothing was loaded.")
            self.state, self.batches = self._state_in(notes, tensors), notes["batches"]
        return self

    def _seated(self, x: Tensor) -> Defender:
        if self._defender is None:
            # One input can't show whether the model reads its batch.
            sample = x if len(x) >= _FEW else torch.cat([x, self._made_up(list(x.shape[1:])).to(x)])
            self._defender, _ = seat_defender(
                self._model, self._defense, sample, self._source, self._options, self._device
            )
            self._source = None
        self._shape = list(x.shape[1:])
        return self._defender

    def _made_up(self, shape: list[int]) -> Tensor:
        low, high = self._options.bounds or (0, 1)
        noise = torch.rand(_FEW, *shape, generator=Seed(0).generator())
        return (low + (high - low) * noise).to(self._device)

    def _identity(self) -> dict[str, Any]:
        weights = [
            value for value in self._model.state_dict().values() if isinstance(value, Tensor)
        ]
        return {"model": fingerprint(weights), "defense": name_of(self._defense)}

    def _open(self, path: Path, advice: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
        try:
            with safe_open(path, "pt") as file:
                names, notes = file.keys(), json.loads(file.metadata()[_KEY])
                tensors = {name: file.get_tensor(name) for name in names}
            newer = notes["format"] > _FORMAT
            differing = [name for name, value in self._identity().items() if notes[name] != value]
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a saved stream ({error}). {advice}") from None
        if newer:
            raise InputError(f"{path} was saved by a newer countermove. {advice}")
        if differing:
            raise InputError(f"{path} is of a stream with another {differing[0]}. {advice}")
        return notes, tensors

    def _state_in(self, notes: dict[str, Any], tensors: dict[str, Tensor]) -> Any:
        if notes["root"] is None:
            return None
        if self._named is None:
            # A state that the defense makes here and now says which code a file may refer to.
            with scope(self._options, False):
                batch, writer = self._made_up(notes["shape"]), Writer()
                batch = in_layout(self._model, batch, "x", self._device)
                writer.write(self._seated(batch).move(batch[: self._size], None, Seed(0)).state)
            self._named = writer.named
        try:
            return Reader(notes["nodes"], tensors, self._named, self._device).read(notes["root"])
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"The saved state can't be rebuilt: {error!r}") from error
