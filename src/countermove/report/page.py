"""`report.html`: one page that needs no other file, no script and no network."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from countermove.report import charts, tables
from countermove.report.pictures import is_image, png
from countermove.report.record import Record

SIGNATURE = '<meta name="generator" content="countermove">'

templates = Environment(
    loader=PackageLoader("countermove.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Example:
    row: int
    label: str
    before: str  # The prediction on the clean input
    after: str
    change: float  # In the norm of the game
    pictures: list[str]  # Clean, attacked and their difference, if the input is an image


def page(records: Mapping[str, Record]) -> str:
    """The page for one result, or for several with a comparison on top."""
    template = templates.get_template("page.html")
    return template.render(
        records=records, tables=tables, charts=charts, examples=examples, call=call
    )


def examples(record: Record) -> list[Example]:
    def name(label: Tensor) -> str:
        if label < 0:
            return "no answer"
        return record.class_names[int(label)] if record.class_names else str(int(label))

    found = []
    for row, clean in zip(record.examples, record.originals.double(), strict=True):
        attacked = record.adversarial[row].double()
        change, pictures = attacked - clean, []
        if is_image(clean):
            low, high = record.settings.bounds or (float(clean.min()), float(clean.max()))
            most = float(change.abs().max()) or 1
            drawn = png(clean, low, high), png(attacked, low, high), png(change, -most, most)
            pictures = [b64encode(picture).decode() for picture in drawn]
        size = change.abs().max() if record.settings.norm == "linf" else change.norm()
        answers = record.labels[row], record.clean_predictions[0, row], record.predictions[0, row]
        label, before, after = map(name, answers)
        found.append(Example(row, label, before, after, float(size), pictures))
    return found


def call(record: Record) -> str:
    """The library call that repeats the run."""
    setup = record.settings
    defense = "" if setup.defense is None else f", {setup.defense}"
    lines = [f"model{defense}", "test=test", *["source=source"] * (setup.source_inputs is not None)]
    names = (
        "eps",
        "norm",
        "bounds",
        "game",
        "batch_size",
        "order",
        "trials",
        "seed",
        "bf16",
        "pixels",
        "sees",
        "time_limit",
    )
    lines += [f"{name}={getattr(setup, name)!r}" for name in names]
    if setup.owned is not None:
        lines.append("controlled=[row in saved.settings.owned for row in range(len(saved.labels))]")
    if setup.target is not None:
        lines.append("target=saved.settings.target")
    lines.append(f"attacks=[{', '.join(setup.attacks.values())}]")
    imports = "import countermove as cm\nfrom countermove.attacks import *\n"
    imports += "from countermove.defenses import *\n\n"
    saved = "saved = cm.load_result(folder)\n" * any("saved." in line for line in lines)
    return (
        f"{imports}{saved}result = cm.evaluate(\n"
        + "".join(f"    {line},\n" for line in lines)
        + ")"
    )
