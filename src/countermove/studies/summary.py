"""What has come of each cell, as rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from countermove.loading.texts import number
from countermove.report.record import Figures, Score
from countermove.studies.folder import CELLS
from countermove.studies.options import CellOptions

Row = dict[str, Any]

_FIGURES = (
    *("clean_accuracy", "robust_accuracy", "interval_low", "interval_high", "transfer_accuracy"),
    *("static_accuracy", "blind_accuracy", "clean_rejection", "inputs", "worst", "flags"),
    *("attack_seconds", "defense_runs", "gradients"),
)


@dataclass(frozen=True)
class Outcome:
    name: str
    options: CellOptions
    figures: Figures | None
    error: str | None = None

    @property
    def status(self) -> str:
        return "done" if self.figures else "pending" if self.error is None else "failed"

    @property
    def folder(self) -> str:
        return f"{CELLS}/{self.name}"

    @property
    def falls_short(self) -> bool:
        least = number(self.options.fail_under or "0", "fail_under")
        return self.figures is not None and self.figures.robust_accuracy < least

    def row(self, keys: Iterable[str]) -> Row:
        given, texts = self.options.given(), self.options.texts()
        row: Row = {
            key: texts[key] if isinstance(given.get(key), tuple) else given.get(key)
            for key in dict.fromkeys([*keys, "defense", "game", "batch_size", "seed"])
        }
        row |= {"eps": number(self.options.eps, "eps"), "seed": self.options.seed}
        row |= {"defense": row["defense"] or "none", "status": self.status}
        row |= dict.fromkeys(_FIGURES)
        if self.figures:
            setup = self.figures.settings
            row |= {"game": setup.game, "batch_size": row["batch_size"] or setup.batch_size}
            row |= figures_row(self.figures)
        return row | {"folder": self.folder, "error": self.error}


def figures_row(figures: Figures) -> Row:
    def accuracy(score: Score | None) -> float | None:
        return None if score is None else score.accuracy

    costs = [score.cost for score in figures.attacks.values()]
    values = (
        *(figures.clean_accuracy, figures.robust_accuracy, *figures.interval),
        accuracy(figures.attacks.get("transfer")),
        *(accuracy(figures.controls.get(name)) for name in ("static", "blind")),
        *(figures.clean_rejection, figures.settings.inputs, figures.worst),
        " ".join(flag.code for flag in figures.flags),
        round(sum(cost.seconds for cost in costs), 3),
        sum(cost.defense_runs for cost in costs),
        sum(cost.gradients for cost in costs),
    )
    return dict(zip(_FIGURES, values, strict=True))
