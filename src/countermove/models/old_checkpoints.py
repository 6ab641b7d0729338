"""PyTorch's format from before 1.6, in which many published weights still are. torch itself no
longer reads it without running its pickles."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    **{"Float": torch.float32, "Double": torch.float64, "Half": torch.float16},
    **{"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Short": torch.int16},
    **{"Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool},
}
_BESIDE_WEIGHTS = {"argparse.Namespace", "numpy.dtype", "_codecs.encode"}
_BESIDE_WEIGHTS |= {f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")}


class _Ignored:
    """Stands for a value that scripts save beside the weights."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _Reader(pickle.Unpickler):
    """It imports nothing: each name that a file may use has a stand-in."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], room: int) -> None:
        super().__init__(file, encoding="latin1")
        self.storages, self.room = storages, room

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda values, at, shape, strides, *_: values.as_strided(shape, strides, at)
            case "torch._utils", "_rebuild_parameter":
                return lambda values, *_: values
            case "torch" | "torch.cuda", _ if name.endswith("Storage"):
                return _STORAGES[name.removesuffix("Storage")]
            case _ if f"{module}.{name}" in _BESIDE_WEIGHTS:
                return _Ignored
        raise pickle.UnpicklingError(f"It holds a {module}.{name}.")

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count, view = saved
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0 or view is not None:
                raise pickle.UnpicklingError("It names more numbers than it holds.")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def read_old_checkpoint(path: Path) -> Any:
    """Three pickles of header, the value, the order of its storages, and then their numbers."""
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        magic, _, _, value, keys = (
            _Reader(file, storages, path.stat().st_size).load() for _ in range(5)
        )
        if magic != _MAGIC or sorted(keys) != sorted(storages):
            raise pickle.UnpicklingError("It is no checkpoint.")
        for storage in (storages[key] for key in keys):
            file.read(8)  # Its length, once more
            if file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
                raise EOFError
    return value
