"""From the names on a command line to the user's model and defense."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL.Image import Resampling
from torch import nn

from countermove import defenses
from countermove.data.images import Framing
from countermove.errors import InputError
from countermove.loading.texts import numbers
from countermove.models import Normalised, load_weights
from countermove.protocols import Defense
from countermove.runtime.seeds import Seed, seeded
from countermove.settings import Settings

_BUILT_IN = {
    name.lower(): kind
    for name in defenses.__all__
    if issubclass(kind := getattr(defenses, name), Settings) and kind is not defenses.Unstable
}


def load_model(
    spec: str,
    weights: str | None,
    keywords: dict[str, Any],
    mean: str | None,
    std: str | None,
    seed: int = 0,
) -> tuple[Any, Framing | None]:
    """The model with its normalisation inside, and how its publisher frames an image."""
    published: dict[str, Any] = {}
    # A model that starts at random must be the same one when the run is resumed.
    with seeded(Seed(seed)), _blaming(spec):
        if spec.startswith(("timm/", "timm:", "hf-hub:", "hf_hub:")) or ":" not in spec:
            model, published = _from_timm(spec, weights is None, keywords)
        else:
            model = _made(find(spec), keywords, spec)
    if weights is not None:
        if not isinstance(model, nn.Module):
            raise InputError(f"--weights needs a torch.nn.Module, and {spec} is not one.")
        load_weights(model, *checkpoint(weights))
    if mean or std or published:
        shift = numbers(mean, "--mean") if mean else published.get("mean", [0])
        model = Normalised(
            model, shift, numbers(std, "--std") if std else published.get("std", [1])
        )
    if isinstance(model, nn.Module):
        with suppress(NotImplementedError):
            model.eval()  # A model that was just built is in training mode by nobody's choice
    if not published:
        return model, None
    resampling = Resampling[published["interpolation"].upper()]
    return model, Framing(published["input_size"][1:], min(published["crop_pct"], 1), resampling)


def checkpoint(weights: str) -> tuple[str, str | None]:
    """The parts of FILE or FILE:KEY."""
    file, colon, key = weights.rpartition(":")
    return (file, key) if colon and Path(file).expanduser().is_file() else (weights, None)


def load_defense(spec: str | None, keywords: dict[str, Any]) -> Defense | None:
    name = (spec or "none").strip().lower().replace("-", "").replace("_", "")
    if spec is None or name == "none":
        if keywords:
            raise InputError("--set changes a defense's settings, and there is no --defense.")
        return None
    if ":" not in spec and name not in _BUILT_IN:
        raise InputError(
            f"There is no defense {spec!r}. Choose from none, {', '.join(_BUILT_IN)}, "
            "or FILE.py:NAME."
        )
    with _blaming(spec):
        found: Any = _BUILT_IN.get(name) or find(spec)
        if isinstance(found, Settings):
            return type(found)(**dict(found) | keywords)  # type: ignore[return-value]
        if _is_maker(found, keywords):
            return found(**keywords)  # type: ignore[no-any-return]
        if keywords and not _takes(found, 3, keywords, partly=True):
            raise InputError(f"{spec} doesn't take the settings {', '.join(keywords)}.")
        return partial(found, **keywords) if keywords else found


def find(spec: str) -> Any:
    """What FILE.py:NAME or module:NAME stands for."""
    place, _, name = spec.rpartition(":")
    with _blaming(spec):
        found = module = _import(place)
    for part in name.split("."):
        if not hasattr(found, part):
            own = (key for key, value in vars(module).items() if callable(value) and key[0] != "_")
            raise InputError(f"{place} has no {name!r}. It has: {', '.join(list(own)[:30])}.")
        found = getattr(found, part)
    return found


def _import(place: str) -> ModuleType:
    if not place.lower().endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(place)
    path = Path(place).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {place}.")
    sys.path[:0] = [str(path.parent), str(Path.cwd())]  # So that it finds its neighbours
    name = path.stem
    while name in sys.modules:  # The same file, or another module of that name
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        # Not through a cached .pyc, which can outlive an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _made(found: Any, keywords: dict[str, Any], spec: str) -> Any:
    if _is_maker(found, keywords):
        found = found(**keywords)
    elif keywords:
        raise InputError(f"{spec} doesn't take the keywords {', '.join(keywords)}.")
    if not callable(found):
        raise InputError(f"{spec} gives a {type(found).__name__}, not a model.")
    return found


def _is_maker(found: Any, keywords: dict[str, Any]) -> bool:
    if not (inspect.isfunction(found) or isinstance(found, partial)):
        return isinstance(found, type)
    # Behind *args there may be anything, and it is mostly a decorated function.
    kinds = {parameter.kind for parameter in inspect.signature(found).parameters.values()}
    return inspect.Parameter.VAR_POSITIONAL not in kinds and _takes(found, 0, keywords)


def _takes(function: Any, count: int, keywords: dict[str, Any], partly: bool = False) -> bool:
    try:
        signature = inspect.signature(function)
        (signature.bind_partial if partly else signature.bind)(*[None] * count, **keywords)
    except TypeError:
        return False
    return True


def _from_timm(
    spec: str, pretrained: bool, keywords: dict[str, Any]
) -> tuple[nn.Module, dict[str, Any]]:
    if spec.lower().endswith((".py", ".pt", ".pth", ".safetensors", ".npz", ".ckpt")):
        raise InputError(
            f"--model takes FILE.py:NAME, not {spec!r}. A checkpoint goes in --weights."
        )
    if importlib.util.find_spec("timm") is None:
        raise InputError(
            f"--model {spec} is not FILE.py:NAME or module:NAME. If it is a timm name, install "
            "countermove's timm extra, or: pip install timm"
        )
    timm = importlib.import_module("timm")
    name = spec.removeprefix("timm/").removeprefix("timm:")
    model = timm.create_model(name, pretrained=pretrained, **keywords)
    return model, timm.data.resolve_model_data_config(model)


@contextmanager
def _blaming(spec: str) -> Iterator[None]:
    """Report a failure of the user's code by its cause and line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        file = Path(spec.rpartition(":")[0]).name
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name == file
        ]
        line = f" at line {frames[-1].lineno}" if frames else ""
        raise InputError(f"Loading {spec} failed{line}: {type(error).__name__}: {error}") from error
