"""A line of results: the published figure, ours under the paper's attack, and our strongest."""

from collections.abc import Sequence
from dataclasses import dataclass

from countermove.papers.adaptation.estimates import Estimate, names_of, paired_gain
from countermove.papers.adaptation.pieces import Outcome, Scored
from countermove.papers.reproduction import Job, Row
from countermove.report.tables import Table

COLUMNS = {"paper_attack": "Ours, the paper's attack", "strongest": "Ours, our strongest"}
_GAINS = {"paper_attack_gain": "Gain, the paper's attack", "strongest_gain": "Gain, our strongest"}
_ALWAYS = [
    "published",
    *(name for column in COLUMNS for name in names_of(column)),
    *("strongest_by", "clean", "blind", "inputs", "flags"),
]


@dataclass(frozen=True)
class Line:
    keys: Row
    published: float | None  # In percent
    played: Scored  # The paper's attack
    strongest: Sequence[Scored] = ()
    clean: bool = False  # The paper attacks nothing here, so it takes `played`'s clean score
    round: int | None = None  # Or it takes the defense's answer to this round of FPAM
    baseline: "Line | None" = None  # On the same inputs, to count a gain from

    def measured(self, job: Job) -> dict[str, tuple[Estimate, Outcome]]:
        """For each column that it has, the figure and where that comes from."""
        played = self.played.outcome(job)
        score = played.others["clean"] if self.clean else played.score
        ours = Estimate(score.accuracy, *score.interval)
        if self.round is not None and self.round < len(score.rounds):
            # FPAM chooses nothing by its rehearsals, so each is a fair trial of its round.
            ours = Estimate.of_share(score.rounds[self.round], len(played.correct))
        found = {"paper_attack": (ours, played)}
        if outcomes := [piece.outcome(job) for piece in self.strongest]:
            scores = [(Estimate(o.score.accuracy, *o.score.interval), o) for o in outcomes]
            # The paper's attack is one of ours too, so a figure is never raised by leaving it out.
            found["strongest"] = min([*scores, (ours, played)], key=lambda pair: pair[0].value)
        return found

    def row(self, job: Job) -> Row:
        row, found = self.keys | dict.fromkeys(_ALWAYS, ""), self.measured(job)
        if self.published is not None:
            row["published"] = round(self.published / 100, 4)
        for column, (estimate, outcome) in found.items():
            row |= estimate.cells(column) | {"inputs": len(outcome.correct)}
        if outcomes := [piece.outcome(job) for piece in self.strongest]:
            others = outcomes[0].others
            row |= {k: round(others[k].accuracy, 4) for k in ("clean", "blind") if k in others}
            row["flags"] = " ".join(sorted({flag for each in outcomes for flag in each.flags}))
            row["strongest_by"] = found["strongest"][1].attack
        for column, (_, before) in self.baseline.measured(job).items() if self.baseline else ():
            row |= paired_gain(found[column][1].correct, before.correct).cells(f"{column}_gain")
        return row


def rows_of(lines: Sequence[Line], job: Job) -> list[Row]:
    rows = [line.row(job) for line in lines]
    blank: Row = {name: "" for row in rows for name in row}
    return [blank | row for row in rows]


def table_of(rows: list[Row]) -> Table:
    """The three columns, in percent, beside the keys and the clean accuracy."""
    keys = list(rows[0])[: list(rows[0]).index("published")]

    def percent(name: str, digits: int) -> list[str]:
        return ["" if row[name] == "" else f"{100 * float(row[name]):.{digits}f}" for row in rows]

    words = [[str(row[key]) for key in keys] for row in rows]
    table = Table([key if key == "k" else key.capitalize() for key in keys], words, len(keys))
    table = table.beside("Clean", percent("clean", 1)).beside("Published", percent("published", 2))
    for column, heading in (COLUMNS | _GAINS).items():
        table = table.beside(heading, [str(Estimate.read(row, column) or "") for row in rows])
    return table.beside("Flags", [str(row["flags"]) for row in rows])
