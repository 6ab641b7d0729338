"""`countermove data`. Nothing here imports torch until a command runs."""

import json as jsons
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from countermove.cli import options as o
from countermove.cli.refusal import refusing
from countermove.errors import InputError
from countermove.progress import showing

if TYPE_CHECKING:
    from torch import Tensor

data_app = typer.Typer(help="List, download, verify, import and generate data sets.")

_NAMES = typer.Argument(metavar="NAME...", help="mnist, mnist-m, cifar10 or cifar10-c.")
Out = Annotated[Path, typer.Option(metavar="FILE.npz", help="A new file, which is then DATA.")]
Seed = Annotated[int, typer.Option(min=0, help="For the noise.")]
Of = Annotated[str, typer.Option(metavar="DATA", help="A data set by name, such as mnist:train.")]


@data_app.callback(invoke_without_command=True)
def main(context: typer.Context, json: o.Json = False) -> None:
    if context.invoked_subcommand is None:
        list_command(json)
    elif json:
        with refusing():
            raise InputError(f"Write --json after {context.invoked_subcommand}.")


@data_app.command("list")
def list_command(json: o.Json = False) -> None:
    """Say which data sets are in the data folder."""
    from countermove.data.holdings import holdings
    from countermove.data.sets import home

    states = {}
    for name, held in holdings().items():
        missing = len(held.missing())
        states[name] = {0: "present", len(held.parts): "missing"}.get(missing, "partly present")
    lines = [f"In {home()}:", *(f"  {name:<10} {state}" for name, state in states.items())]
    _print(json, {"folder": home(), "sets": states}, lines)


@data_app.command("download")
def download_command(names: Annotated[list[str], _NAMES], json: o.Json = False) -> None:
    """Fetch what is missing of these data sets. cifar10-c is 2.9 GB."""
    from countermove.data.holdings import download

    with _working():
        _print_new(json, download(names))


@data_app.command("verify")
def verify_command(names: Annotated[o.Texts, _NAMES] = None, json: o.Json = False) -> None:
    """Check the files that are there. The exit status is 1 if any is damaged."""
    from countermove.data.holdings import verify

    with _working():
        files = verify(names)
        if not files:
            raise InputError("There is nothing to verify. Download or import the data first.")
    faults = {str(path): fault for path, fault in files.items() if fault}
    sound = [path for path, fault in files.items() if not fault]
    lines = [*faults.values(), f"{len(sound)} of {len(files)} files are sound."]
    _print(json, {"sound": sound, "damaged": faults}, lines)
    if faults:
        raise typer.Exit(1)


@data_app.command("import")
def import_command(
    path: Annotated[Path, typer.Argument(help="A publisher's file, or a folder with some.")],
    json: o.Json = False,
) -> None:
    """Check files that you already have, and copy them into the data folder."""
    from countermove.data.holdings import bring_in

    with _working():
        _print_new(json, bring_in(path.expanduser()))


@data_app.command("fog")
def fog_command(
    severity: Annotated[int, typer.Option(min=1, max=5)],
    out: Out,
    of: Of = "cifar10",
    seed: Seed = 0,
    json: o.Json = False,
) -> None:
    """Put a data set's images in fog, by CIFAR-10-C's recipe."""
    from countermove.data.generators import fog

    _generate(of, lambda x: fog(x, severity, seed), out, json)


@data_app.command("mnist-m")
def mnist_m_command(
    photos: Annotated[Path, typer.Option(metavar="FOLDER", help="Any photographs.")],
    out: Out,
    of: Of = "mnist",
    seed: Seed = 0,
    json: o.Json = False,
) -> None:
    """Blend digits with photographs, by MNIST-M's recipe."""
    from countermove.data.generators import blend_with_photos

    _generate(of, lambda x: blend_with_photos(x, photos, seed), out, json)


def _generate(spec: str, change: Callable[[Tensor], Tensor], out: Path, json: bool) -> None:
    from countermove.data.colour_digits import write_images
    from countermove.data.names import load_named

    with _working():
        if (out := out.expanduser()).exists() or out.suffix != ".npz":
            raise InputError(f"--out must be a new file that ends in .npz, and {out} is not.")
        (x, y), _ = load_named(spec, "test")
        write_images(out, change(x), y)
        _print_new(json, [out])


@contextmanager
def _working() -> Iterator[None]:
    with refusing(), showing(True):
        yield


def _print_new(json: bool, files: list[Path]) -> None:
    lines = [f"Wrote {file}." for file in files] or ["It is all there already."]
    _print(json, {"written": files}, lines)


def _print(json: bool, record: dict[str, Any], lines: list[str]) -> None:
    print(jsons.dumps(record, default=str) if json else "\n".join(lines))
