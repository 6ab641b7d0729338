"""The three calls: the whole game, the attacker's move, and the defender's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from countermove.attacks import PRESETS, AttackFunction, resolve
from countermove.data.arrays import read_inputs
from countermove.errors import InputError
from countermove.progress import say, showing
from countermove.protocols import Defense, GameName, Order, Rows
from countermove.referee.attacker import submit
from countermove.referee.defender import Answers
from countermove.referee.game import seat_defender, set_up
from countermove.referee.lineup import check_playable, line_up, name_of
from countermove.referee.minimax import first_move, frozen_game, moves_of
from countermove.referee.model import in_layout, private_model
from countermove.referee.options import Options
from countermove.referee.outcome import play_out, run_key
from countermove.referee.result import Folder, Result, load_result, write_result
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.heap import reused_heap
from countermove.runtime.seeds import Seed, seeded
from countermove.store.journal import Journal
from countermove.store.run import open_run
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
    until: int | None = None,
    sees: Literal["batch", "own"] = "batch",
    attacks: str | AttackFunction | Sequence[str | AttackFunction] = "standard",
    trials: int = 3,
    seed: int | None = 0,
    device: Device = None,
    bf16: bool = True,
    pixels: bool = False,
    time_limit: float | None = None,
    out: Folder | None = None,
    class_names: Sequence[str] | None = None,
    command: str | None = None,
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
        class_names=class_names,
        command=command,
        seed=seed,
        bf16=bf16,
        pixels=pixels,
        until=until,
        sees=sees,
        time_limit=time_limit,
    )
    with scope(options, progress) as root:
        played = set_up(
            model, defense, test, eps, source, fresh, controlled, target, device, options
        )
        lineup, default = line_up(attacks, played)
        if out is None:
            return play_out(model, played, lineup, default, root, Journal())
        with open_run(Path(out).expanduser(), lambda: run_key(played, lineup), root.value) as run:
            if run.finished:
                say(f"{out} already holds this run's result.")
                return load_result(out)
            if run.begun:
                say(f"Resuming the run in {out}.")
            result = play_out(model, played, lineup, default, Seed(run.seed), run.journal)
            write_result(result, run.folder)
            return result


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
    until: int | None = None,
    sees: Literal["batch", "own"] = "batch",
    method: str | AttackFunction = "auto",
    seed: int | None = 0,
    device: Device = None,
    bf16: bool = True,
    pixels: bool = False,
    time_limit: float | None = None,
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
        until=until,
        sees=sees,
        time_limit=time_limit,
    )
    chosen = resolve(method, **settings)
    with scope(options, progress) as root:
        played = set_up(
            model, defense, test, eps, source, fresh, controlled, target, device, options
        )
        check_playable(chosen, played)
        own = root.child("attacker", name_of(chosen))
        if played.name == "minimax":
            first, chosen = moves_of(chosen, PRESETS["standard"])
            u = first_move(played.within(1 / 2), first, own, Journal()).x
            played = frozen_game(played, u, own.child("defender"))
        return submit(played, chosen, own, Journal()).x.to(home(test))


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
    """The defender's move: a class for each input, or -1 where it is rejected or NaN.

    The seed comes from the system unless one is given, since a known seed is no secret.
    """
    options = Options(bounds=bounds, game=game, batch_size=batch_size, order=order, seed=seed)
    with scope(options, progress):
        device = choose_device(device)
        model = private_model(model, device)
        inputs = in_layout(model, read_inputs(x, "x", options.bounds), "x", device).to(device)
        found = answers(model, defense, inputs, source, options, device, progress)
        return found.labels.clamp(min=-1).to(home(x))


def answers(
    model: nn.Module,
    defense: Defense | None,
    inputs: Rows,
    source: Any,
    options: Options,
    device: torch.device,
    progress: bool | None,
) -> Answers:
    """`predict` for a private model, with inputs that are fetched a batch at a time."""
    if options.game == "minimax":
        raise InputError("predict labels the batches that it adapts to: use 'maximin' or 'online'.")
    with scope(options, progress) as root:
        defender, batches = seat_defender(model, defense, inputs, source, options, device)
        return defender.answers(inputs, batches, root.child("scorer").child(0))


@contextmanager
def scope(options: Options, progress: bool | None) -> Iterator[Seed]:
    """Shut out the caller's random state and autograd mode, and give the root of all seeds."""
    root = Seed.secret() if options.seed is None else Seed(options.seed)
    with plain_autograd(), reused_heap(), seeded(root.child("referee")), showing(progress):
        yield root


def home(data: Any) -> torch.device:
    """The device that the caller's inputs are on."""
    x = data[0] if isinstance(data, tuple | list) else data
    return x.device if isinstance(x, Tensor) else torch.device("cpu")
