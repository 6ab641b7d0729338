"""What `evaluate` returns: a record that prints, exports and saves itself."""

import json
import os
from io import StringIO
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.text import Text
from safetensors import SafetensorError
from safetensors.torch import load, save

from countermove.errors import InputError
from countermove.report.page import page
from countermove.report.pictures import is_image, png
from countermove.report.record import FORMAT, Record
from countermove.report.tables import (
    Table,
    labelled_scores,
    latex_text,
    markdown_text,
    plain,
    score_table,
)
from countermove.store.files import write_whole
from countermove.store.run import PAGE, SUMMARY, TENSORS, check_unclaimed

Folder = str | os.PathLike[str]


class Result(Record):
    @property
    def title(self) -> str:
        defense = self.settings.defense
        return (
            f"{self.settings.model} with {defense.partition('(')[0] if defense else 'no defense'}"
        )

    def _table(self) -> Table:
        return score_table(labelled_scores(self))

    def _sentences(self) -> list[str]:
        return [self.verdict, *(f"Flag {flag.code}: {flag.message}" for flag in self.flags)]

    def __rich__(self) -> Group:
        plans = [(name, score.plan) for name, score in self.attacks.items() if score.plan]
        notes = (Text(plain(f"Attack {name}: {plan}")) for name, plan in plans)
        return Group(self.shown(self._table()), *notes)

    def shown(self, table: Table) -> Group:
        """`table` for a terminal, with the verdict and the flags below it."""
        return Group(table, "", *(Text(plain(line)) for line in self._sentences()))

    def __str__(self) -> str:
        console = Console(file=StringIO(), width=100, force_jupyter=False, force_terminal=False)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    __repr__ = __str__

    def to_markdown(self) -> str:
        return "\n\n".join([self._table().markdown(), *map(markdown_text, self._sentences())])

    _repr_markdown_ = to_markdown  # What a notebook shows

    def to_latex(self) -> str:
        """A `table`, with the verdict and the flags as its caption."""
        caption = r"\caption{" + latex_text(" ".join(self._sentences())) + "}"
        return "\n".join(
            [r"\begin{table}", r"\centering", self._table().latex(), caption, r"\end{table}"]
        )

    def to_html(self) -> str:
        return page({self.title: self})

    def save(self, folder: Folder) -> None:
        """Write JSON, safetensors and the report. Another run in `folder` is never overwritten."""
        folder = Path(folder).expanduser()
        if (folder / SUMMARY).exists():
            if load_result(folder) != self:
                raise InputError(f"{folder} already holds a different result. Choose a new folder.")
            return
        check_unclaimed(folder)
        write_result(self, folder)

    def save_images(self, folder: Folder) -> None:
        """Write the attacked inputs as FOLDER/CLASS/ROW.png, exactly as they were scored."""
        if not (self.settings.pixels and is_image(self.adversarial[0])):
            raise InputError(
                "Rounding to PNG can undo an attack, so the attacker has to know of it. Evaluate "
                "images with pixels=True, and save those."
            )
        files = {
            Path(folder).expanduser() / str(int(label)) / f"{row:05}.png": png(x)
            for row, (x, label) in enumerate(zip(self.adversarial, self.labels, strict=True))
        }
        if any(path.exists() and path.read_bytes() != data for path, data in files.items()):
            raise InputError(f"{folder} already holds other images. Choose a new folder.")
        for path, data in files.items():
            write_whole(path, data)


def write_result(result: Result, folder: Path) -> None:
    tensors = {name: tensor.contiguous().clone() for name, tensor in result.tensors.items()}
    write_whole(folder / TENSORS, save(tensors))
    write_whole(folder / PAGE, result.to_html().encode())
    write_whole(
        folder / SUMMARY, result.model_dump_json(indent=1).encode()
    )  # Last: it marks the end


def load_result(folder: Folder) -> Result:
    """Open what `Result.save`, or `evaluate` with `out`, wrote."""
    folder = Path(folder).expanduser()
    try:
        summary: dict[str, Any] = json.loads((folder / SUMMARY).read_bytes())
        if summary["format"] <= FORMAT:
            return Result.model_validate(summary | load((folder / TENSORS).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder} holds no readable result: {error}") from error
    raise InputError(f"{folder} was saved by a newer countermove. Upgrade to open it.")
