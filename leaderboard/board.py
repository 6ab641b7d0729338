"""Writes docs/leaderboard.md, and the README's rows, from the results in leaderboard/results/.

Given the folders that `countermove study` filled, it first takes in their finished cells.
"""

import argparse
import re
import shlex
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from jinja2 import StrictUndefined, Template

from countermove.report.record import Figures
from countermove.report.tables import Table
from countermove.studies.file import read_study
from countermove.studies.summary import figures_row

HERE = Path(__file__).parent
RESULTS, PAGE, README = (
    HERE / "results",
    HERE.parent / "docs/leaderboard.md",
    HERE.parent / "README.md",
)
SETS = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
# The README's rows, by model and defense
HEADLINE = [
    *(("plain", name) for name in ("None", "Tent", "MedBN", "RobustNorm", "DANN")),
    *(("hardened", name) for name in ("None", "Tent", "DENT")),
]


@dataclass(frozen=True)
class Cell:
    figures: Figures

    def option(self, name: str) -> list[str]:
        pairs = pairwise(shlex.split(self.figures.command))
        return [value for key, value in pairs if key == f"--{name}"]

    @property
    def data(self) -> str:
        return self.option("test")[0]

    @property
    def model(self) -> str:
        return "hardened" if "hardened" in self.option("weights")[0] else "plain"

    @property
    def defense(self) -> str:
        return (self.figures.settings.defense or "None").partition("(")[0]

    @property
    def poisoned(self) -> bool:
        return self.figures.settings.owned is not None

    @property
    def file(self) -> Path:
        name = "-".join([self.model, self.defense.lower(), *["poisoned"] * self.poisoned])
        return RESULTS / self.data / f"{name}.json"


def read(path: Path) -> Cell:
    return Cell(Figures.model_validate_json(path.read_bytes()))


def saved() -> list[Cell]:
    return [read(path) for path in sorted(RESULTS.glob("*/*.json"))]


def chosen(cells: list[Cell], data: str, model: str, poisoned: bool = False) -> dict[str, Cell]:
    """By defense, with the most robust first."""
    found = (c for c in cells if (c.data, c.model, c.poisoned) == (data, model, poisoned))
    return {c.defense: c for c in sorted(found, key=lambda c: -c.figures.robust_accuracy)}


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def table(cells: dict[str, Cell], poisoned: dict[str, Cell]) -> str:
    """Every input is attacked. Beside that stands what poisoning leaves."""
    rows = []
    for cell in cells.values():
        row = figures_row(cell.figures)
        shares = row["clean_accuracy"], row["transfer_accuracy"]
        rows.append([*_game(cell), *map(percent, shares), *_verdict(cell)])
    headings = ["Defense", "Game, batch", "Inputs", "Clean", "Transfer", "Robust", "95% interval"]
    made = Table(headings, rows, 2)
    left = (poisoned[name].figures.robust_accuracy if name in poisoned else None for name in cells)
    made = made.beside("Poisoned", [*map(percent, left)])
    for heading in "Static", "Blind":
        shares = (figures_row(c.figures)[f"{heading.lower()}_accuracy"] for c in cells.values())
        made = made.beside(heading, [*map(percent, shares)])
    return _with_cost(made, cells)


def poison_table(cells: dict[str, Cell]) -> str:
    rows = [[*_game(c), percent(c.figures.clean_accuracy), *_verdict(c)] for c in cells.values()]
    headings = ["Defense", "Game, batch", "Inputs", "Unpoisoned", "Poisoned", "95% interval"]
    return _with_cost(Table(headings, rows, 2), cells)


def _game(cell: Cell) -> list[str]:
    setup = cell.figures.settings
    game = f"{setup.game}, {setup.batch_size}" if setup.defense else ""
    return [cell.defense, game, str(setup.inputs)]


def _verdict(cell: Cell) -> list[str]:
    return [percent(cell.figures.robust_accuracy), " to ".join(map(percent, cell.figures.interval))]


def _with_cost(made: Table, cells: dict[str, Cell]) -> str:
    rows = [figures_row(cell.figures) for cell in cells.values()]
    made = made.beside("Runs", [str(row["defense_runs"] or "") for row in rows])
    made = made.beside("Time", [f"{row['attack_seconds']:.0f} s" for row in rows])
    return made.beside("Flags", [row["flags"] for row in rows]).markdown()


def unmeasured(cells: list[Cell], data: str) -> list[str]:
    """The cells of the study file that have no saved result."""
    commands = {cell.figures.command for cell in cells}
    return [
        f"`{options.defense}`"
        + " poisoned" * bool(options.controlled)
        + " on the hardened model" * ("hardened" in options.weights)
        for options in read_study(HERE / f"{data}.toml").cells
        if options.command() not in commands
    ]


def changes(cells: list[Cell], data: str) -> list[str]:
    """The settings that are not a defense's defaults, and how often it rejects."""
    notes = {}
    for cell in (c for c in cells if c.data == data and c.option("set") and not c.poisoned):
        rejected = cell.figures.clean_rejection
        notes[cell.defense] = f"{cell.defense} `{', '.join(cell.option('set'))}`" + (
            "" if rejected is None else f" (it rejects {rejected:.1%} of the clean inputs)"
        )
    return sorted(notes.values())


def page(cells: list[Cell]) -> str:
    text = (HERE / "page.md.jinja").read_text("utf-8")
    template = Template(
        text, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    helpers = {f.__name__: f for f in (chosen, table, poison_table, changes, unmeasured)}
    return template.render(cells=cells, sets=SETS, **helpers)


def headline(cells: list[Cell]) -> str:
    found = {(c.data, c.model, c.defense, c.poisoned): c.figures for c in cells}
    rows = []
    for model, defense in HEADLINE:
        row = []
        for data in SETS:
            attacked, poisoned = (found.get((data, model, defense, flag)) for flag in (False, True))
            row += [attacked and attacked.clean_accuracy, attacked and attacked.robust_accuracy]
            row += [poisoned and poisoned.robust_accuracy]
        if any(row):
            rows.append([defense, model, *map(percent, row)])
    figures = (
        heading for name in SETS.values() for heading in (f"{name} clean", "Robust", "Poisoned")
    )
    return Table(["Defense", "Model", *figures], rows, 2).markdown()


def readme(cells: list[Cell]) -> str:
    between = r"(?<=<!-- leaderboard -->\n).*(?=<!-- /leaderboard -->)"
    return re.sub(between, lambda _: f"{headline(cells)}\n", README.read_text("utf-8"), flags=re.S)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    for folder in parser.parse_args().folders:
        # Oldest first: the folder may still hold cells that have since left the study.
        for path in sorted(folder.glob("cells/*/result.json"), key=lambda p: p.stat().st_mtime):
            cell = read(path)
            cell.file.parent.mkdir(parents=True, exist_ok=True)
            cell.file.write_text(cell.figures.model_dump_json() + "\n", "utf-8")
    PAGE.write_text(page(saved()), "utf-8")
    README.write_text(readme(saved()), "utf-8")
