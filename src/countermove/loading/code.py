"""The user's own code: which files it is made of, and loading it as a new process would."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from countermove.store.fingerprint import is_installed, release_of


@dataclass(frozen=True)
class Code:
    files: list[Path]  # Python files, the named one first
    mentioned: list[Path]  # Files beside them that a string in the code names, such as weights
    roots: list[Path]  # The folders of `sys.path` that they were found in
    name: str  # The spec without the names of the user's files, and with an installed one's version


def file_of(spec: str | None) -> Path | None:
    """FILE in FILE.py:NAME."""
    place = (spec or "").rpartition(":")[0]
    return Path(place).expanduser().resolve() if place.lower().endswith(".py") else None


def code_of(spec: str | None) -> Code:
    """What `spec` imports that isn't installed. Ask after loading it, which may extend the path.

    The source is read, since an import inside a function has not happened yet.
    """
    roots = [Path(entry).resolve() for entry in sys.path]
    roots = [root for root in dict.fromkeys(roots) if not is_installed(str(root))]
    named, (place, _, name) = file_of(spec), (spec or "none").strip().rpartition(":")
    files = [named] if named else _modules(place, roots)
    mentioned = []
    for file in files:  # Grows as it is read
        for node in _nodes(file):
            files += [found for found in _imported(node, file, roots) if found not in files]
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                near = (folder / text for folder in (file.parent, Path.cwd()))
                mentioned += [path for path in near if _is_relative(text) and os.path.isfile(path)]
    used = [root for root in roots if any(file.is_relative_to(root) for file in files)]
    return Code(files, mentioned, used, name if files else f"{release_of(place) or place}:{name}")


@contextmanager
def afresh(folder: Path, specs: Iterable[str | None], roots: Iterable[Path] = ()) -> Iterator[None]:
    """Work in `folder`, with nothing imported yet from it or from beside the files of `specs`.

    So neither an edit nor what an earlier evaluation left in a global goes unnoticed.
    """
    with chdir(folder):
        homes = [Path.cwd(), *(file.parent for file in map(file_of, specs) if file)]
        hidden, path, caching = _unload(homes), sys.path[:], sys.dont_write_bytecode
        sys.path += map(str, roots)
        sys.dont_write_bytecode = True  # A .pyc can outlive an edit made within the same second
        try:
            yield
        finally:
            _unload(homes)
            sys.modules |= hidden
            sys.path[:], sys.dont_write_bytecode = path, caching


def _unload(homes: list[Path]) -> dict[str, ModuleType]:
    prefixes = tuple(os.path.join(home, "") for home in homes)

    def is_own(module: ModuleType) -> bool:
        held = getattr(module, "__dict__", {})  # Asking a lazy module for a name would load it
        file = held.get("__file__") or next((f"{p}/.py" for p in held.get("__path__") or ()), "")
        return file.startswith(prefixes) and file.endswith(".py") and not is_installed(file)

    names = [name for name, module in sys.modules.copy().items() if is_own(module)]
    return {name: sys.modules.pop(name) for name in names if not name.startswith("__")}


def _nodes(file: Path) -> Iterable[ast.AST]:
    with suppress(SyntaxError, ValueError):  # It will say so itself if it is ever imported
        return ast.walk(ast.parse(file.read_bytes()))
    return ()


def _imported(node: ast.AST, file: Path, roots: list[Path]) -> Iterator[Path]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from _modules(alias.name, roots)
    elif isinstance(node, ast.ImportFrom):
        within = list(file.parents[node.level - 1 : node.level]) if node.level else roots
        for alias in node.names:
            yield from _modules(f"{node.module or ''}.{alias.name}", within)


def _modules(name: str, roots: list[Path]) -> list[Path]:
    """The files of a dotted name and of the packages above it, in the first root that has any."""
    parts = [part for part in name.split(".") if part.isidentifier()]
    stems = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    for root in roots:
        paths = (root / (stem + ending) for stem in stems for ending in ("/__init__.py", ".py"))
        if found := [path for path in paths if path.is_file()]:
            return [path for path in found if not is_installed(str(path))]
    return []


def _is_relative(text: str) -> bool:
    return not os.path.isabs(text) and ".." not in text and not text.startswith(".")
