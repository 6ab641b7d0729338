"""Write docs/adaptation-results.md from the saved results in results/adaptation/.

Given the folder of a `countermove reproduce` run, finished or not, it first saves that
run's figures in their place. Then describe the run in results/adaptation/run.md.
"""

import argparse
from pathlib import Path

import torch
from jinja2 import StrictUndefined, Template

from countermove.papers import Findings, Job, folder
from countermove.papers.adaptation import EXPERIMENTS
from countermove.papers.adaptation.claims import CHANCE, NEAR, verdicts
from countermove.papers.adaptation.lines import NOT_RUN, table_of
from countermove.runtime.seeds import Seed

HERE = Path(__file__).parent
SAVED, PAGE = HERE / "adaptation", HERE.parent / "docs" / "adaptation-results.md"


def save(run, scale, saved=SAVED):
    job = Job(Seed(0), torch.device("cpu"), run / folder.WORK)
    found = {one.name: one.run(one.scales[scale], job) for one in EXPERIMENTS}
    if all(row["paper_attack"] == NOT_RUN for one in found.values() for row in one.rows):
        raise SystemExit(f"{job.work} holds no finished work of the {scale} scale.")
    saved.mkdir(exist_ok=True)
    (saved / "run.md").touch()
    for name, findings in found.items():
        (saved / f"{name}.png").unlink(missing_ok=True)
        folder.write(saved, name, Findings(findings.rows, findings.plot))


def page(saved=SAVED):
    results = {one.name: folder.read_rows(saved, one.name) for one in EXPERIMENTS}
    cells = [
        row[c] for rows in results.values() for row in rows for c in ("paper_attack", "strongest")
    ]

    def shown(name):
        rows, plot = results[name], f"../results/adaptation/{name}.png"
        if (saved / f"{name}.png").exists():
            return f"![{name}]({plot})\n\n[Its figures]({plot.removesuffix('png')}csv)"
        if name.startswith("figure"):
            return f"{NOT_RUN.capitalize()}."
        return table_of(rows).markdown()

    template = Template(
        (HERE / "adaptation.md.jinja").read_text("utf-8"), undefined=StrictUndefined
    )
    text = template.render(
        shown=shown,
        verdicts=verdicts(results).markdown(),
        run=(saved / "run.md").read_text("utf-8").strip(),
        missing=cells.count(NOT_RUN),
        cells=len(cells) - cells.count(""),
        chance=round(100 * CHANCE),
        near=round(100 * NEAR),
    )
    return text + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("--scale", default="laptop", choices=["smoke", "laptop", "paper"])
    options = parser.parse_args()
    if options.run:
        save(options.run, options.scale)
    PAGE.write_text(page(), "utf-8")
