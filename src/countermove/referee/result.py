"""What `evaluate` returns, and its form on disk."""

import json
import os
from io import StringIO
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from countermove.errors import InputError
from countermove.referee.options import GameName, Order
from countermove.threat import Bounds, Norm

FORMAT = 1
_SUMMARY, _INPUTS = "result.json", "adversarial.safetensors"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)


class Cost(_Record):
    """What an attack spent. Scoring it is not counted."""

    seconds: float
    defense_runs: int
    gradients: int  # One for each input, model and step


class Score(_Record):
    accuracy: float  # The mean of the trials
    interval: tuple[float, float]
    trials: tuple[float, ...]
    cost: Cost
    rounds: tuple[float, ...]  # Accuracy in each of the attacker's own rehearsals
    target_success: float | None  # The share of wishes granted


class Flag(_Record):
    code: str
    message: str


class Setup(_Record):
    """The game as it was played, with every default filled in."""

    defense: str | None
    attacks: dict[str, str]
    game: GameName
    adaptive: bool  # Whether predictions can depend on the batch
    eps: float
    norm: Norm
    bounds: Bounds
    batch_size: int
    order: Order
    inputs: int  # How many were scored
    source_inputs: int | None
    owned: list[int] | None  # The attacker's rows, when poisoning
    target: list[int] | None
    trials: int
    seed: int
    bf16: bool
    pixels: bool
    device: str


class Result(_Record):
    format: int = FORMAT
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]
    worst: str  # The attack behind `robust_accuracy`; "none" if V unchanged was the worst
    attacks: dict[str, Score]
    controls: dict[str, Score]
    flags: list[Flag]
    settings: Setup
    versions: dict[str, str]
    batches: list[list[int]] = Field(repr=False)
    adversarial: Tensor = Field(exclude=True, repr=False)

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        setup, (low, high) = self.settings, self.interval
        power = f"an {'L∞' if setup.norm == 'linf' else 'L2'} budget of {setup.eps:.3g}"
        if setup.owned is not None:
            power += f" on {len(setup.owned)} other inputs"
        game = f" in the {setup.game} game with batches of {setup.batch_size}" * setup.adaptive
        return (
            f"Against an attacker with {power}{game}, the "
            f"{'defended ' * (setup.defense is not None)}model keeps {self.robust_accuracy:.1%} "
            f"accuracy on {setup.inputs} inputs (95% interval {low:.1%} to {high:.1%}), "
            f"against {self.clean_accuracy:.1%} with no attack."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        return self.model_dump() == other.model_dump() and self.adversarial.equal(other.adversarial)

    def __rich__(self) -> Group:
        rows = [(f"attack: {name}", score) for name, score in self.attacks.items()]
        rows += [(f"control: {name}", score) for name, score in self.controls.items()]
        flags = (Text(f"Flag {flag.code}: {flag.message}") for flag in self.flags)
        return Group(score_table([rows]), Text(self.verdict), *flags)

    def __str__(self) -> str:
        console = Console(file=StringIO(), width=100, force_jupyter=False, force_terminal=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write JSON and safetensors into `folder`. Another result there is never overwritten."""
        folder = Path(folder).expanduser()
        files = {
            folder / _INPUTS: save({"adversarial": self.adversarial.cpu().contiguous()}),
            folder / _SUMMARY: self.model_dump_json(indent=1).encode(),  # Last: it marks the end
        }
        try:
            if any(path.exists() and path.read_bytes() != data for path, data in files.items()):
                raise InputError(f"{folder} already holds a different result. Choose a new folder.")
            folder.mkdir(parents=True, exist_ok=True)
            for path, data in files.items():
                partial = path.with_name(f".{path.name}.partial")
                partial.write_bytes(data)
                partial.replace(path)
        except OSError as error:
            raise InputError(f"The result can't be saved in {folder}: {error}") from error


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Open what `Result.save` wrote."""
    folder = Path(folder).expanduser()
    try:
        summary: dict[str, Any] = json.loads((folder / _SUMMARY).read_bytes())
        if summary["format"] <= FORMAT:
            return Result(
                **summary, adversarial=load((folder / _INPUTS).read_bytes())["adversarial"]
            )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder} holds no readable result: {error}") from error
    raise InputError(f"{folder} was saved by a newer countermove. Upgrade to open it.")


def score_table(sections: list[list[tuple[str, Score]]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("")
    for heading in "Accuracy", "95% interval", "Attack time":
        table.add_column(heading, justify="right")
    for section in sections:
        for label, score in section:
            (low, high), seconds = score.interval, score.cost.seconds
            cells = f"{score.accuracy:.1%}", f"{low:.1%} to {high:.1%}"
            table.add_row(Text(label), *cells, f"{seconds:.1f} s" if seconds else "")
        table.add_section()
    return table
