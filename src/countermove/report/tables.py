"""Tables of results, for a terminal, Markdown and LaTeX. A cell is always text, never markup."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from countermove.report.record import Record, Score

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "∞": r"$_\infty$",
}


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    words: int = 1  # How many columns, from the left, hold words and not figures

    def beside(self, heading: str, cells: list[str]) -> Table:
        """With one more column, unless that is empty."""
        rows = [[*row, cell] for row, cell in zip(self.rows, cells, strict=True)]
        return Table([*self.headings, heading], rows, self.words) if any(cells) else self

    def __rich__(self) -> RichTable:
        table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, heading in enumerate(self.headings):
            table.add_column(
                heading, justify="left" if index < self.words else "right", overflow="fold"
            )
        for row in self.rows:
            table.add_row(*(Text(plain(cell)) for cell in row))
        return table

    def markdown(self) -> str:
        lines = [" | ".join(map(markdown_text, row)) for row in (self.headings, *self.rows)]
        lines.insert(1, " | ".join(self._aligned("---", "--:")))
        return "\n".join(f"| {line} |" for line in lines)

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        head, *body = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        begin = r"\begin{tabular}{" + "".join(self._aligned("l", "r")) + "}"
        return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])

    def _aligned(self, left: str, right: str) -> list[str]:
        return [left] * self.words + [right] * (len(self.headings) - self.words)


def plain(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", plain(text))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in plain(text))


def span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def labelled_scores(record: Record) -> list[tuple[str, Score]]:
    return [
        ("no attack", record.clean),
        *((f"attack: {name}", score) for name, score in record.attacks.items()),
        *((f"control: {name}", score) for name, score in record.controls.items()),
    ]


def score_table(scores: Iterable[tuple[str, Score]]) -> Table:
    rows, rejections = [], []
    for label, score in scores:
        seconds = f"{score.cost.seconds:.1f} s" if score.cost.seconds else ""
        rows.append([label, f"{score.accuracy:.1%}", span(score.interval), seconds])
        rejections.append(_share(score.rejected))
    table = Table(["", "Accuracy", "95% interval", "Attack time"], rows)
    return table.beside("Rejected", rejections)


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def comparison(records: Mapping[str, Record]) -> Table:
    rows = []
    for name, record in records.items():
        static = record.controls.get("static")
        rows.append(
            [
                name,
                (record.settings.defense or "none").partition("(")[0],
                f"{record.clean_accuracy:.1%}",
                f"{record.robust_accuracy:.1%}",
                span(record.interval),
                f"{static.accuracy:.1%}" if static else "",
                str(len(record.flags)),
            ]
        )
    table = Table(["Run", "Defense", "Clean", "Robust", "95% interval", "Static", "Flags"], rows, 2)
    return table.beside("Clean rejected", [_share(r.clean_rejection) for r in records.values()])


def mismatch(records: Iterable[Record]) -> str | None:
    """Why these figures don't answer the same question, if they don't."""
    setups = [record.settings for record in records]
    adaptive = [setup for setup in setups if setup.adaptive]
    aspects: dict[str, set[object]] = {
        "budget": {(setup.threat, setup.bounds, setup.pixels, setup.sees) for setup in setups},
        "test data": {setup.data for setup in setups},
        "target": {str(setup.target) for setup in setups},
        "game": {setup.game for setup in adaptive},
        "batch size": {setup.batch_size for setup in adaptive},
    }
    differing = ", ".join(name for name, values in aspects.items() if len(values) > 1)
    return f"These runs differ in {differing}, so compare them with care." if differing else None
