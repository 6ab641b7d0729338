"""`summary.html`: a study's table and curves, in one page that needs no other file."""

from base64 import b64encode
from collections import defaultdict
from dataclasses import dataclass
from hashlib import sha256
from statistics import fmean
from typing import Any

from countermove.loading.texts import number
from countermove.report import charts
from countermove.report.page import templates
from countermove.report.tables import Table, span
from countermove.studies.file import Study, labelled
from countermove.studies.summary import Outcome, figures_row

MOST_CHARTS = 24  # Of each kind

_ACROSS = {"eps": "budget", "batch_size": "batch size"}
_LINE = "defense", "set"
_SHARES = {
    "Transfer": "transfer_accuracy",
    "Static": "static_accuracy",
    "Blind": "blind_accuracy",
    "Clean rejected": "clean_rejection",
}


@dataclass(frozen=True)
class Curves:
    across: str
    charts: list[tuple[str, charts.Chart]]  # With their captions
    left_out: int


def page(study: Study, outcomes: list[Outcome]) -> str:
    script = templates.get_template("sort.js").render()
    shared = {key: text for key, text in study.cells[0].texts().items() if key not in study.axes}
    done = [outcome for outcome in outcomes if outcome.figures]
    return templates.get_template("study.html").render(
        name=study.path.name,
        shared=shared,
        outcomes=outcomes,
        label=study.label,
        table=table(study, outcomes, wide=True),
        curves=[curves(study, done, key) for key in _ACROSS if key in study.axes],
        colours=list(dict.fromkeys(_line(outcome) for outcome in outcomes)),
        charts=charts,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def table(study: Study, outcomes: list[Outcome], wide: bool = False) -> Table:
    """One row a cell. The first column after the axes is its status."""
    texts = [outcome.options.texts() for outcome in outcomes]
    rows = [
        [*(own.get(key, "") for key in study.axes), outcome.status]
        for own, outcome in zip(texts, outcomes, strict=True)
    ]
    made = Table([*study.axes, "Status"], rows, len(study.axes) + 1)
    found = [figures_row(outcome.figures) if outcome.figures else {} for outcome in outcomes]

    def column(name: str, form: str) -> list[str]:
        return ["" if row.get(name) is None else form.format(row[name]) for row in found]

    made = made.beside("Clean", column("clean_accuracy", "{:.1%}"))
    made = made.beside("Robust", column("robust_accuracy", "{:.1%}"))
    spans = [span(outcome.figures.interval) if outcome.figures else "" for outcome in outcomes]
    made = made.beside("95% interval", spans)
    if wide:
        for heading, name in _SHARES.items():
            made = made.beside(heading, column(name, "{:.1%}"))
        made = made.beside("Attack time", column("attack_seconds", "{:.1f} s"))
    return made.beside("Flags", column("flags", "{}"))


def curves(study: Study, done: list[Outcome], across: str) -> Curves:
    """A line for each defense, and a chart for each choice of the other axes. Seeds are pooled."""
    others = [key for key in study.axes if key not in (across, "seed", "fail_under", *_LINE)]
    points: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    ticks = {}
    for outcome in done:
        if outcome.figures and (text := outcome.options.texts().get(across)):
            ticks[x := number(text, across)] = text
            line = points[labelled(outcome.options, others)][_line(outcome)]
            line[x].append(outcome.figures.robust_accuracy)
    drawn = []
    for caption, lines in points.items():
        series = {
            name: {x: (fmean(ys), min(ys), max(ys)) for x, ys in sorted(line.items())}
            for name, line in lines.items()
        }
        own = {x: ticks[x] for line in series.values() for x in line}
        if len(own) > 1:
            log = across == "batch_size"
            caption = caption or (f"{', '.join(others)} not set" if others else "")
            drawn.append((caption, charts.curve_chart(series, own, _ACROSS[across], log)))
    return Curves(_ACROSS[across], drawn[:MOST_CHARTS], max(len(drawn) - MOST_CHARTS, 0))


def _line(outcome: Outcome) -> str:
    return " ".join([outcome.options.defense or "none", *(outcome.options.set_ or ())])
