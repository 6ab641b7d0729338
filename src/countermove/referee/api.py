"""The three calls: the whole game, the attacker's move, and the defender's."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from countermove.attacks import PRESETS, AttackFunction, resolve
from countermove.data.arrays import read_inputs
from countermove.errors import InputError
from countermove.progress import showing
from countermove.protocols import Defense
from countermove.referee.attacker import submit
from countermove.referee.controls import controls_of
from countermove.referee.flags import flags_of
from countermove.referee.game import Game, seat_defender, set_up
from countermove.referee.lineup import check_playable, describe, line_up, name_of
from countermove.referee.minimax import first_move, frozen_game, moves_of, play_minimax
from countermove.referee.model import in_layout, private_model
from countermove.referee.options import GameName, Options, Order
from countermove.referee.result import Result, Setup
from countermove.referee.scoring import UNCHANGED, play, worst
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.seeds import Seed, seeded
from countermove.threat import Bounds, Norm


def evaluate(
    model: Any,
    defense: Defense | None = None,
    *,
    test: Any,
    eps: float | str,
    norm: Norm = "linf",
    bounds: Bounds = (0, 1),
    source: Any = None,
    game: GameName | None = None,
    fresh: Any = None,
    batch_size: int | None = None,
    order: Order = 0,
    controlled: Any = None,
    target: Any = None,
    attacks: str | AttackFunction | Sequence[str | AttackFunction] = "standard",
    trials: int = 3,
    seed: int | None = 0,
    device: Device = None,
    bf16: bool = True,
    pixels: bool = False,
    progress: bool | None = None,
) -> Result:
    """Play the whole game, and return the accuracy that survives the strongest attack.

    `defense(model, x, source)` adapts a copy of the model to a batch and returns a predictor.
    With no defense the model is static. docs/api.md describes every keyword.
    """
    options = Options(
        norm=norm,
        bounds=bounds,
        game=game,
        batch_size=batch_size,
        order=order,
        trials=trials,
        seed=seed,
        bf16=bf16,
        pixels=pixels,
    )
    with _scope(options, progress) as root:
        played = set_up(
            model, defense, test, eps, source, fresh, controlled, target, device, options
        )
        lineup, default = line_up(attacks, played)
        if played.name == "minimax" and defense is None:
            played = played.undefended()
        if played.name == "minimax":
            entries = play_minimax(played, lineup, default, root)
        else:
            entries = play(played, lineup, root)
        name = worst(entries)
        headline, judged = entries[name], played.undefended() if played.fresh else played
        return Result(
            clean_accuracy=entries[UNCHANGED].score.accuracy,
            robust_accuracy=headline.score.accuracy,
            interval=headline.score.interval,
            worst=name,
            attacks={key: entry.score for key, entry in entries.items() if key != UNCHANGED},
            controls=controls_of(played, headline, default, root),
            flags=flags_of(model, played, lineup, entries, headline),
            settings=_setup(played, judged, lineup, root),
            versions={"python": platform.python_version()}
            | {package: version(package) for package in ("countermove", "torch", "numpy")},
            batches=[rows.tolist() for rows in judged.batches],
            adversarial=headline.submission.x.cpu(),
        )


def attack(
    model: Any,
    defense: Defense | None = None,
    *,
    test: Any,
    eps: float | str,
    norm: Norm = "linf",
    bounds: Bounds = (0, 1),
    source: Any = None,
    game: GameName | None = None,
    fresh: Any = None,
    batch_size: int | None = None,
    order: Order = 0,
    controlled: Any = None,
    target: Any = None,
    method: str | AttackFunction = "auto",
    seed: int | None = 0,
    device: Device = None,
    bf16: bool = True,
    pixels: bool = False,
    progress: bool | None = None,
    **settings: Any,
) -> Tensor:
    """The attacker's move: the test inputs as `method` would submit them, in the caller's order.

    `settings` are the method's own, such as `steps`, `rounds` and `surrogate`.
    """
    options = Options(
        norm=norm,
        bounds=bounds,
        game=game,
        batch_size=batch_size,
        order=order,
        seed=seed,
        bf16=bf16,
        pixels=pixels,
    )
    chosen = resolve(method, **settings)
    with _scope(options, progress) as root:
        played = set_up(
            model, defense, test, eps, source, fresh, controlled, target, device, options
        )
        check_playable(chosen, played)
        own = root.child("attacker", name_of(chosen))
        if played.name == "minimax" and defense is None:
            played = played.undefended()
        elif played.name == "minimax":
            first, chosen = moves_of(chosen, PRESETS["standard"])
            played = frozen_game(played, first_move(played, first, own).x, own.child("defender"))
        return submit(played, chosen, own).x.to(_home(test))


def predict(
    model: Any,
    defense: Defense | None,
    x: Any,
    *,
    source: Any = None,
    bounds: Bounds = (0, 1),
    game: GameName | None = None,
    batch_size: int | None = None,
    order: Order = 0,
    seed: int | None = None,
    device: Device = None,
    progress: bool | None = None,
) -> Tensor:
    """The defender's move: a class for each input, or -1 where the output was NaN.

    The seed comes from the system unless one is given, since a known seed is no secret.
    """
    options = Options(bounds=bounds, game=game, batch_size=batch_size, order=order, seed=seed)
    if options.game == "minimax":
        raise InputError("predict labels the batches that it adapts to: use 'maximin' or 'online'.")
    with _scope(options, progress) as root:
        device = choose_device(device)
        model = private_model(model, device)
        inputs = in_layout(model, read_inputs(x, "x", options.bounds), "x", device).to(device)
        defender, batches = seat_defender(model, defense, inputs, source, options)
        return defender.labels(inputs, batches, root.child("scorer").child(0)).to(_home(x))


@contextmanager
def _scope(options: Options, progress: bool | None) -> Iterator[Seed]:
    """Shut out the caller's random state and autograd mode, and give the root of all seeds."""
    root = Seed.secret() if options.seed is None else Seed(options.seed)
    with plain_autograd(), seeded(root.child("referee")), showing(progress):
        yield root


def _home(data: Any) -> torch.device:
    """The device that the caller's inputs are on."""
    x = data[0] if isinstance(data, tuple | list) else data
    return x.device if isinstance(x, Tensor) else torch.device("cpu")


def _setup(game: Game, judged: Game, lineup: dict[str, AttackFunction], root: Seed) -> Setup:
    defender, options = game.defender, game.options
    return Setup(
        defense=None if defender.defense is None else describe(defender.defense),
        attacks={name: describe(attack) for name, attack in lineup.items()},
        game=game.name,
        adaptive=not defender.independent,
        eps=game.threat.eps,
        norm=game.threat.norm,
        bounds=game.threat.bounds,
        batch_size=len(game.batches[0]),
        order=options.order,
        inputs=int(judged.scored.sum()),
        source_inputs=None if defender.source is None else len(defender.source[0]),
        owned=None if game.owned.all() else game.owned.nonzero()[:, 0].tolist(),
        target=game.target.tolist() if (game.target >= 0).any() else None,
        trials=options.trials,
        seed=root.value,
        bf16=options.bf16,
        pixels=options.pixels,
        device=str(game.x.device),
    )
