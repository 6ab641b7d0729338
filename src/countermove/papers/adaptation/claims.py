"""The paper's claims, each as a difference that must be positive, and what the results say."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from countermove.papers.adaptation.estimates import Estimate
from countermove.papers.adaptation.lines import COLUMNS, NOT_RUN
from countermove.papers.reproduction import Row
from countermove.report.tables import Table

Verdict = Literal["held", "failed", "can't be judged", "not yet run"]
Claims = Iterator["Claim"]

CHANCE = 0.1  # What a constant answer keeps under any attack. "Nontrivial" is more than this
NEAR = 0.05  # Our reading of "comparable", "roughly the same" and "close to 0%"
_PAPERS = ("paper_attack",)  # For a claim about the paper's own attack, or about none


@dataclass(frozen=True)
class Claim:
    """That `more` is above `less` by over `margin`. Each is a row or a number."""

    words: str
    case: str
    more: Row | float
    less: Row | float
    margin: float = 0.0
    suffix: str = ""  # Of the columns that it reads
    columns: tuple[str, ...] = tuple(COLUMNS)  # Those in which it can be asked

    def verdict(self, column: str) -> Verdict:
        more, less = (_estimate(side, column + self.suffix) for side in (self.more, self.less))
        if more is None or less is None:
            return NOT_RUN
        lead = more.minus(less)
        if lead.low > self.margin:
            return "held"
        return "failed" if lead.high < self.margin else "can't be judged"


def _estimate(side: Row | float, column: str) -> Estimate | None:
    return Estimate.read(side, column) if isinstance(side, dict) else Estimate(side, side, side)


def _grouped(rows: list[Row], key: str = "data") -> Iterator[tuple[str, list[Row]]]:
    for value in dict.fromkeys(row[key] for row in rows):
        yield str(value), [row for row in rows if row[key] == value]


def _against_adv_s(where: str, rows: list[Row]) -> Claims:
    for data, (dann, adv_s) in _grouped(rows):
        if " to " in data:
            yield Claim(f"{where}: DANN beats AdvS across domains", data, dann, adv_s)
        else:
            yield Claim(f"{where}: DANN is comparable to AdvS", data, dann, adv_s, -NEAR)


def _minimax(rows: list[Row]) -> Claims:
    for data, (_, minimax) in _grouped(rows):
        yield Claim("The adapted model has no robustness of its own", data, NEAR, minimax)
    for data, (maximin, minimax) in _grouped(rows):
        yield Claim("DANN is more robust in maximin than in minimax", data, maximin, minimax)


def _table_2(rows: list[Row]) -> Claims:
    for data, (*_, last) in _grouped(rows):
        yield Claim("Table 2: DANN's robustness is nontrivial", data, last, CHANCE)


def _table_3(rows: list[Row]) -> Claims:
    for data, (_, joint) in _grouped(rows):
        yield Claim("Table 3: it is so under J-FPAM too", data, joint, CHANCE, columns=_PAPERS)
    for data, (fpam, joint) in _grouped(rows):
        yield Claim("Table 3: J-FPAM is stronger than FPAM", data, fpam, joint, columns=_PAPERS)


def _table_5(rows: list[Row]) -> Claims:
    for severity, (_, adv_t, dann, _) in _grouped(rows, "severity"):
        yield Claim("Table 5: DANN beats even AdvT", f"Severity {severity}", dann, adv_t)


def _figure_1(rows: list[Row]) -> Claims:
    ends = [own[-1] for _, own in _grouped(rows, "size")]
    sizes = f"{ends[-1]['size']} inputs against {ends[0]['size']}"
    yield Claim("Figure 1: a larger test set helps DANN", sizes, ends[-1], ends[0])


def _ttt(rows: list[Row]) -> Claims:
    (_, standard), (_, adversarial) = _grouped(rows, "base")
    for row in standard[1:]:
        yield Claim("TTT on a standard base is broken", str(row["defender"]), NEAR, row)
    for row in adversarial[1:]:
        words = "TTT adds nothing to an adversarially trained base"
        yield Claim(words, str(row["defender"]), NEAR, row, suffix="_gain")


def _conjecture_1(rows: list[Row]) -> Claims:
    unadapted, adapted, *attacked = rows
    data = str(adapted["data"])
    yield Claim("Conjecture 1's premise: DANN adapts", data, adapted, unadapted, columns=_PAPERS)
    for row in attacked:
        yield Claim("Conjecture 1: DANN is then robust", f"At {row['budget']}", row, CHANCE)


_CLAIMS: dict[str, Callable[[list[Row]], Claims]] = {
    "minimax": _minimax,
    "table-1": partial(_against_adv_s, "Table 1"),
    "table-2": _table_2,
    "table-3": _table_3,
    "table-5": _table_5,
    "table-6": partial(_against_adv_s, "Table 6, in L2"),
    "figure-1": _figure_1,
    "ttt": _ttt,
    "conjecture-1": _conjecture_1,
}


def verdicts(results: Mapping[str, list[Row]]) -> Table:
    """`results` has the rows of each reproduction that was run."""
    claims = (c for name, made in _CLAIMS.items() if name in results for c in made(results[name]))
    rows = [
        [one.words, one.case, *(one.verdict(c) if c in one.columns else "" for c in COLUMNS)]
        for one in claims
    ]
    return Table(["Claim", "Case", "Under the paper's attack", "Under our strongest"], rows, 4)
