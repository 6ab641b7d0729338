"""`countermove evaluate`."""

import sys
from typing import Any

from countermove.errors import InputError
from countermove.loading.evaluation import attacks_of, keywords_of, play, read_data
from countermove.loading.players import players
from countermove.loading.texts import as_command
from countermove.progress import say
from countermove.referee.result import Result
from countermove.store.run import PAGE


def run(given: Any) -> Result:
    if given.png and given.out is None:
        raise InputError(
            "--png writes the attacked images into the run's folder, so it needs --out."
        )
    with players(given, given.test) as loaded:
        keywords = {"attacks": attacks_of(given), **keywords_of(given)}
        keywords |= read_data(given, loaded.reader)
        keywords |= {"device": loaded.reader.device, "command": as_command(sys.argv[1:])}
        result = play(loaded.model, loaded.defense, given.out, keywords)
        if given.out is not None:
            say(f"The report is {given.out / PAGE}.")
    return result
