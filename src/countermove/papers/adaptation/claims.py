"""The paper's claims, each as a difference that must be positive, and what the results say."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from countermove.papers.adaptation.estimates import Estimate
from countermove.papers.adaptation.lines import COLUMNS
from countermove.papers.reproduction import Row
from countermove.report.tables import Table

Verdict = Literal["held", "failed", "can't be judged"]
Results = Mapping[str, list[Row]]

CHANCE = 0.1  # What a constant answer keeps under any attack. "Nontrivial" is more than this
NEAR = 0.05  # Our reading of "comparable", "roughly the same" and "close to 0%"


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
        lead = more.minus(less)
        if lead.low > self.margin:
            return "held"
        return "failed" if lead.high < self.margin else "can't be judged"


def _estimate(side: Row | float, column: str) -> Estimate:
    if not isinstance(side, dict):
        return Estimate(side, side, side)
    # A line with no attack is the same in both columns.
    found = Estimate.read(side, column) or Estimate.read(side, "paper_attack")
    assert found is not None
    return found


def _grouped(rows: list[Row], key: str = "data") -> Iterator[tuple[str, list[Row]]]:
    for value in dict.fromkeys(row[key] for row in rows):
        yield str(value), [row for row in rows if row[key] == value]


def _against_adv_s(rows: list[Row], where: str) -> Iterator[Claim]:
    for data, (dann, adv_s) in _grouped(rows):
        if " to " in data:
            yield Claim(f"{where}: DANN beats AdvS across domains", data, dann, adv_s)
        else:
            yield Claim(f"{where}: DANN is comparable to AdvS", data, dann, adv_s, -NEAR)


def claims(results: Results) -> Iterator[Claim]:
    games, paper_only = list(_grouped(results["minimax"])), ("paper_attack",)
    for data, (_, minimax) in games:
        yield Claim("The adapted model has no robustness of its own", data, NEAR, minimax)
    for data, (maximin, minimax) in games:
        yield Claim("DANN is more robust in maximin than in minimax", data, maximin, minimax)
    yield from _against_adv_s(results["table-1"], "Table 1")
    for data, rows in _grouped(results["table-2"]):
        yield Claim("Table 2: DANN's robustness is nontrivial", data, rows[-1], CHANCE)
    for data, (_, joint) in _grouped(results["table-3"]):
        yield Claim("Table 3: it stays so under J-FPAM", data, joint, CHANCE, columns=paper_only)
    for data, (fpam, joint) in _grouped(results["table-3"]):
        yield Claim("Table 3: J-FPAM beats FPAM", data, fpam, joint, columns=paper_only)
    for severity, (_, adv_t, dann, _) in _grouped(results["table-5"], "severity"):
        yield Claim("Table 5: DANN beats even AdvT", f"Severity {severity}", dann, adv_t)
    yield from _against_adv_s(results["table-6"], "Table 6, L2")

    small, *_, large = (rows[-1] for _, rows in _grouped(results["figure-1"], "size"))
    sizes = f"{large['size']} inputs against {small['size']}"
    yield Claim("Figure 1: a larger test set helps DANN", sizes, large, small)

    bases = dict(_grouped(results["ttt"], "base"))
    for row in bases["standard"][1:]:
        yield Claim("Transfer attacks break TTT", str(row["defender"]), NEAR, row)
    for row in bases["adversarial"][1:]:
        words = "TTT adds nothing to an adversarially trained base"
        yield Claim(words, str(row["defender"]), NEAR, row, suffix="_gain")

    unadapted, adapted, *attacked = results["conjecture-1"]
    words, data = "Conjecture 1's premise: DANN adapts", str(adapted["data"])
    yield Claim(words, data, adapted, unadapted, columns=paper_only)
    for row in attacked:
        yield Claim("Conjecture 1: DANN is then robust", f"At {row['budget']}", row, CHANCE)


def verdicts(results: Results) -> Table:
    rows = [
        [one.words, one.case, *(one.verdict(c) if c in one.columns else "" for c in COLUMNS)]
        for one in claims(results)
    ]
    return Table(["Claim", "Case", "Under the paper's attack", "Under our strongest"], rows, 4)
