"""A folder that one process holds, and the versioned file that says whose work is in it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from countermove.errors import InputError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".countermove.lock", timeout=0))
        except Timeout:
            raise InputError(f"Another process is running in {folder}.") from None
        except OSError as error:
            raise InputError(f"{folder} can't be used as a folder: {error.strerror}.") from None
        yield


def read_manifest[Manifest: BaseModel](path: Path, kind: type[Manifest]) -> Manifest | None:
    """The default of `kind`'s field `format` is the newest that can be read."""
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= kind.model_fields["format"].default:
            return kind(**stored)
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{path} is not a countermove run. Choose a new folder.") from None
    raise InputError(f"{path.parent} was made by a newer countermove. Upgrade to open it.")
