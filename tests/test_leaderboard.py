"""The leaderboard's page and the README's rows are what the saved results generate."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from countermove.attacks import PRESETS
from countermove.loading.players import defense_of
from countermove.loading.specs import _BUILT_IN
from countermove.studies.file import read_study

board = SimpleNamespace(**runpy.run_path(Path(__file__).parent.parent / "leaderboard/board.py"))


def test_the_page_and_the_readme_follow_from_the_results():
    cells = board.saved()
    assert board.PAGE.read_text("utf-8") == board.page(cells)
    assert board.headline(cells) in board.README.read_text("utf-8")


@pytest.mark.parametrize("data", board.SETS)
def test_the_study_has_every_defense_and_made_the_results(data):
    study = read_study(board.HERE / f"{data}.toml").cells
    assert {type(defense_of(options)) for options in study} >= set(_BUILT_IN.values())
    saved = [cell.figures for cell in board.saved() if cell.data == data]
    assert saved
    for figures in saved:
        assert figures.command in [options.command() for options in study]
        assert figures.settings.attacks["auto"] == repr(PRESETS["standard"])
        assert figures.settings.time_limit is None
