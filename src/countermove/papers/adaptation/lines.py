"""A line of results: the published figure, ours under the paper's attack, and our strongest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from countermove.papers.adaptation.estimates import Estimate, names_of, paired_gain
from countermove.papers.adaptation.pieces import Outcome, Scored
from countermove.papers.reproduction import Job, Row
from countermove.report.tables import Table

COLUMNS = {"paper_attack": "Ours, the paper's attack", "strongest": "Ours, our strongest"}
NOT_RUN: Final = "not yet run"  # Never in what `reproduce` writes, since it waits for all the work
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
    round: int | None = None  # Of FPAM, where the line is not about its last
    baseline: Line | None = None  # On the same inputs, to count a gain from

    def measured(self, job: Job) -> dict[str, tuple[Estimate, Outcome]]:
        """For each column whose work is all done, the figure and where that comes from."""
        if (played := self.played.outcome(job)) is None:
            return {}
        ours, rounds = _estimate(played), played.score.rounds
        if self.round is not None and self.round < len(rounds):
            # FPAM chooses nothing by its rehearsals, so each is a fair trial of its round.
            ours = Estimate.of_share(rounds[self.round], len(played.correct))
        found = {"paper_attack": (ours, played)}
        if outcomes := self._strongest(job):
            # The paper's attack is one of ours too, so a figure is never raised by leaving it out.
            every = [*((_estimate(each), each) for each in outcomes), (ours, played)]
            found["strongest"] = min(every, key=lambda pair: pair[0].value)
        return found

    def _strongest(self, job: Job) -> list[Outcome]:
        outcomes = [found for piece in self.strongest if (found := piece.outcome(job))]
        return outcomes if len(outcomes) == len(self.strongest) else []

    def row(self, job: Job) -> Row:
        row, found = self.keys | dict.fromkeys(_ALWAYS, ""), self.measured(job)
        row |= {"paper_attack": NOT_RUN, "strongest": NOT_RUN if self.strongest else ""}
        if self.published is not None:
            row["published"] = round(self.published / 100, 4)
        for column, (estimate, outcome) in found.items():
            row |= estimate.cells(column) | {"inputs": len(outcome.correct)}
        if "strongest" in found:
            outcomes = self._strongest(job)
            others = outcomes[0].others
            row |= {k: round(others[k].accuracy, 4) for k in ("clean", "blind") if k in others}
            row["flags"] = " ".join(sorted({flag for each in outcomes for flag in each.flags}))
            row["strongest_by"] = found["strongest"][1].attack
        before = self.baseline.measured(job) if self.baseline else {}
        for column in filter(before.__contains__, found):
            gain = paired_gain(found[column][1].correct, before[column][1].correct)
            row |= gain.cells(f"{column}_gain")
        return row


def _estimate(outcome: Outcome) -> Estimate:
    return Estimate(outcome.score.accuracy, *outcome.score.interval)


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
        cells = [str(Estimate.read(row, column) or row.get(column, "")) for row in rows]
        table = table.beside(heading, cells)
    return table.beside("Flags", [str(row["flags"]) for row in rows])
