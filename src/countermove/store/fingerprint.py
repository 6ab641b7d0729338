"""A digest of what a model, a defense or a data set is made of, the same in every process.

The user's own code counts by its instructions and by the values that it refers to, so a comment or
a move to another folder changes nothing. Installed code counts by its name and version.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from countermove.errors import InputError
from countermove.runtime.copies import captured_by

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, np.generic)
_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parent.parent))


def fingerprint(value: Any) -> str:
    try:
        return _Walk().digest(value).hex()[:32]
    except RecursionError:
        raise InputError(
            "The model or defense refers to objects nested too deeply (about 200 levels) to "
            "identify the run by. Leave out= unset, or keep them out of its attributes and globals."
        ) from None


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, bytes]] = {}  # Holds each value, so that no id is reused

    def digest(self, value: Any) -> bytes:
        if isinstance(value, _PLAIN):
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self.seen:
            self.seen[id(value)] = value, b"cycle"
            digest = hashlib.sha256()
            if _holds_numbers(value):
                digest.update(repr((str(value.dtype), tuple(value.shape))).encode())
                digest.update(_bytes_of(value))
            else:
                for part in self.parts(value):
                    digest.update(self.digest(part))
            self.seen[id(value)] = value, digest.digest()
        return self.seen[id(value)][1]

    def parts(self, value: Any) -> Iterable[Any]:
        match value:
            case list() | tuple():
                return ["sequence", *value]
            case set() | frozenset():
                return ["set", *sorted(map(self.digest, value))]
            case Mapping():
                return ["mapping", *value.items()]
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames
            case MethodType():
                return value.__func__, value.__self__
            case FunctionType():
                return _function_parts(value)
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case type():
                return _class_parts(value)
            case Tensor():  # A lazy layer's, with no values yet
                return []
            case ModuleType():  # What is used of the user's modules counts where it is used
                return [release_of(value.__name__)]
            case torch.jit.ScriptModule() | torch.fx.GraphModule():
                code = [getattr(layer, "code", None) for layer in value.modules()]
                return code, value.state_dict()
            case nn.Module():
                return type(value), _module_state(value)
            case BaseModel():
                return type(value), dict(value)
        return _object_parts(value)


class _Outline(_Walk):
    """Leaves out the values of floating-point numbers, and lists them."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[Tensor] = []

    def digest(self, value: Any) -> bytes:
        if (
            isinstance(value, float | np.floating | np.ndarray)
            and np.asarray(value).dtype.kind == "f"
        ):
            value = torch.from_numpy(np.array(value, float))
        if isinstance(value, Tensor) and _holds_numbers(value) and value.is_floating_point():
            self.numbers.append(value.detach().to_dense())
            return repr(value.shape).encode()
        return super().digest(value)


def alike(first: Any, second: Any, tolerance: float) -> bool:
    """Whether they are the same, but for that share of the length of each array of floats."""
    one, other = _Outline(), _Outline()
    return one.digest(first) == other.digest(second) and not any(
        (a - b).float().norm() > tolerance * a.float().norm()
        for a, b in zip(one.numbers, other.numbers, strict=True)
    )


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype != object)
    return isinstance(value, Tensor) and not is_lazy(value)


def _bytes_of(value: Tensor | np.ndarray[Any, Any]) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    try:
        dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
        return dense.cpu().flatten().contiguous().view(torch.uint8).numpy()
    except RuntimeError:  # It holds no numbers, as on the meta device
        return b""


def release_of(module: str | None) -> str | None:
    """An installed module's name and version. `None` for the user's own code."""
    package = sys.modules.get((module or "__main__").partition(".")[0])
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    built_in = module in sys.builtin_module_names
    if module == "__main__" or not (built_in or (file and is_installed(file))):
        return None
    return f"{module} {getattr(package, '__version__', '')}"


@cache
def is_installed(file: str) -> bool:
    inside = any(Path(file).resolve().is_relative_to(Path(each).resolve()) for each in _LIBRARIES)
    return inside or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _function_parts(function: FunctionType) -> Iterable[Any]:
    captured = captured_by(function)
    if release := release_of(function.__globals__.get("__name__")):
        return release, function.__code__.co_qualname, captured
    names = sorted(_names_in(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules: list[ModuleType] = []
    for value in (used := [*captured, *used]):  # Grows as it is read: package.module.function
        if (
            isinstance(value, ModuleType)
            and value not in modules
            and not release_of(value.__name__)
        ):
            modules.append(value)
            used += [vars(value)[name] for name in names if name in vars(value)]
    return function.__code__, function.__defaults__, function.__kwdefaults__, used


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def _class_parts(kind: type) -> Iterable[Any]:
    if release := release_of(kind.__module__):
        return release, kind.__qualname__
    members = {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return kind.__bases__, members


def _module_state(module: nn.Module) -> dict[str, Any]:
    # Hooks are filed under numbers that count all hooks ever made.
    return {
        name: list(value.values()) if "_hooks" in name and isinstance(value, dict) else value
        for name, value in sorted(vars(module).items())
    }


def _object_parts(value: Any) -> Iterable[Any]:
    if isinstance(value, torch.Generator):
        return [value.get_state()]
    try:
        recipe = value.__reduce_ex__(4)  # What copy.deepcopy would rebuild it from
    except Exception:  # An open file, a lock, a connection
        return [type(value)]
    if isinstance(recipe, str):
        return type(value), recipe, getattr(value, "__wrapped__", None)
    return type(value), recipe[1:3], [list(items or ()) for items in recipe[3:5]]
