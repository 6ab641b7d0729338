"""The guide's examples run, and the reference names what exists."""

import inspect
import re
import shlex
from pathlib import Path

from conftest import codes, command

import countermove as cm
from countermove.referee import flags

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "guide"}
    for code in blocks("guide.md", "python"):
        exec(code, scope)
    for name in "static", "result", "online", "both", "wary":
        assert scope[name].robust_accuracy < scope[name].clean_accuracy - 0.2
        assert set(codes(scope[name])) <= {"still-gaining"}
    assert scope["poisoned"].robust_accuracy < scope["poisoned"].clean_accuracy

    for line in blocks("guide.md", "sh")[0].replace("\\\n", "").splitlines():
        command(*shlex.split(line)[1:])
    assert cm.load_result("runs/tent").verdict in Path("comparison.html").read_text("utf-8")
    assert len(Path("labels.csv").read_text().splitlines()) == 101


def test_every_keyword_attack_and_flag_is_documented():
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    keywords = set(inspect.signature(cm.evaluate).parameters) - {"defense"}
    for name in *keywords, *cm.attacks.METHODS, *cm.defenses.__all__, *flags._MESSAGES:
        assert re.search(f"`{name}[`=]", text), name
