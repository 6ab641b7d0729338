"""What an attacker who poisons is shown, and what its poison leaves behind."""

from dataclasses import replace

import torch
from torch import Tensor

from countermove.attacks.sparring import Later
from countermove.referee.game import Game
from countermove.runtime.seeds import Seed


def as_seen(game: Game, seed: Seed) -> Game:
    """With `sees="own"`, other people's rows give way to source data, or else to the attacker's."""
    if game.options.sees == "batch" or not game.owned.any():
        return game
    known_x, known_y = game.defender.source or (game.x[game.owned], game.y[game.owned])
    others = (~game.owned).nonzero()[:, 0]
    picks = seed.permutation(len(known_x))[torch.arange(len(others)) % len(known_x)]
    return replace(
        game,
        x=game.x.index_put((others,), known_x[picks].to(game.x)),
        y=game.y.index_put((others,), known_y[picks]),
    )


def later_than(game: Game, index: int) -> Later | None:
    """The batches after this one, if poison can be carried to them."""
    if not game.defender.remembers or game.owned.all():
        return None
    aimed = game.goal(torch.arange(len(game.x), device=game.x.device)).counted
    rest = game.batches[index + 1 :]
    upcoming = next((rows for rows in rest if aimed[rows].any()), None)
    if upcoming is None:
        return None
    poisoned = [rows for rows in rest if game.owned[rows].any()]
    exposed = sum(int(aimed[rows].sum()) for rows in poisoned)
    return Later(
        x=game.x[upcoming],
        goal=game.goal(upcoming),
        now=int(aimed[game.batches[index]].sum()),
        safe=int(aimed[torch.cat(rest)].sum()) - exposed,
        exposed=exposed,
        doses=1 + len(poisoned),
    )


def aftermath(game: Game, clean: Tensor, attacked: Tensor) -> tuple[float, ...]:
    """The accuracy lost in each batch after the last poisoned one, given who was right in each
    trial without and with the poison."""
    if not game.defender.remembers:
        return ()
    poisoned = [index for index, rows in enumerate(game.batches) if game.owned[rows].any()]
    lost = (clean.cpu().double() - attacked.cpu().double()).mean(0)
    after = game.batches[poisoned[-1] + 1 :] if poisoned else []
    return tuple(float(lost[rows.cpu()].mean()) for rows in after)
