"""Setting up a game from the user's arguments: who plays, on which batches, owning which rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from countermove.attacks.goal import Goal
from countermove.data.arrays import (
    as_tensor,
    check_classes,
    read_labelled,
    read_labels,
    within_bounds,
)
from countermove.errors import InputError
from countermove.grid import PIXEL_LEVELS, Grid
from countermove.protocols import Defense, GameName, Order, Rows
from countermove.referee.defender import Defender, takes_state
from countermove.referee.model import Subject, in_layout, private_model
from countermove.referee.options import Options, read_threat
from countermove.referee.ownership import owned_rows
from countermove.runtime.clock import Deadline
from countermove.runtime.device import Device, choose_device, require_memory
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed
from countermove.threat import Threat


@dataclass(frozen=True)
class Game:
    """Everything that is fixed before the attacker moves. Only the referee holds it."""

    name: GameName
    defender: Defender
    threat: Threat
    options: Options
    x: Tensor  # V's inputs, in the caller's precision
    y: Tensor
    batches: list[Tensor]
    owned: Tensor
    scored: Tensor
    target: Tensor
    fresh: Labelled | None = None  # V' of the minimax game
    deadline: Deadline = field(default_factory=Deadline)

    def within(self, part: float) -> Game:
        """The game for work that may use this `part` of the time that is left."""
        return replace(self, deadline=self.deadline.share(part))

    def touched(self, submitted: Tensor) -> Tensor:
        return (submitted != self.x).flatten(1).any(1)

    def goal(self, rows: Tensor) -> Goal:
        masks = self.owned[rows], self.scored[rows]
        return Goal.of(self.y[rows], *masks, self.target[rows], self.defender.subject.classes)

    @property
    def grid(self) -> Grid:
        return Grid(self.x.dtype, self.options.pixels)

    def undefended(self, subject: Subject | None = None) -> Game:
        """The classic game on the rows that are scored, against F or else `subject`."""
        defender = Defender(subject or self.defender.subject, None, self.defender.source, False)
        game = replace(self, name="maximin", defender=defender, fresh=None)
        if self.fresh is None:
            return game
        x, y = self.fresh
        everyone = torch.ones_like(y, dtype=torch.bool)
        batches = deal(len(x), len(self.batches[0]), self.options.order, x.device)
        rows = {"owned": everyone, "scored": everyone, "target": torch.full_like(y, -1)}
        return replace(game, x=x, y=y, batches=batches, **rows)  # type: ignore[arg-type]


def deal(count: int, size: int, order: Order, device: torch.device) -> list[Tensor]:
    """Who is in which batch. It depends on the public seed alone, never on inputs or labels."""
    rows = torch.arange(count) if isinstance(order, str) else Seed(order).permutation(count)
    return list(rows.to(device).split(size))


def game_name(defense: Defense | None, options: Options) -> GameName:
    stateful = takes_state(defense)
    published: GameName | None = getattr(defense, "default_game", None)
    return options.game or published or ("online" if stateful else "maximin")


def seat_defender(
    model: torch.nn.Module,
    defense: Defense | None,
    inputs: Rows,
    source: Any,
    options: Options,
    device: torch.device,
) -> tuple[Defender, list[Tensor]]:
    """The defender for `inputs`, and their batches. `model` is already a private copy."""
    name, stateful, count = game_name(defense, options), takes_state(defense), len(inputs)
    x = inputs[torch.arange(min(count, 64))].to(device)
    subject = Subject.of(model, x)
    if options.class_names is not None and len(options.class_names) != subject.classes:
        raise InputError(
            f"There are {len(options.class_names)} class names, but the model has "
            f"{subject.classes} classes."
        )
    if source is not None:
        xs, ys = _read_like(x, source, "source", subject, options)
        source = xs.to(subject.dtype, copy=True), ys
    defender = Defender(subject, defense, source, remembers=stateful and name != "maximin")
    published = getattr(defense, "default_batch_size", None)
    size = options.batch_size or (published if name != "minimax" or stateful else None) or count
    if not defender.independent:
        require_memory(x.device, 2 * subject.footprint.largest, min(size, count))
    return defender, deal(count, size, options.order, x.device)


def set_up(
    model: Any,
    defense: Defense | None,
    test: Any,
    eps: Any,
    source: Any,
    fresh: Any,
    controlled: Any,
    target: Any,
    device: Device,
    options: Options,
) -> Game:
    threat, name = read_threat(eps, options), game_name(defense, options)
    device, deadline = choose_device(device), Deadline.after(options.time_limit)
    if controlled is None and (options.until is not None or options.sees != "batch"):
        raise InputError("until= and sees= are about poisoning: pass controlled= with them.")
    if name == "minimax" and (controlled is not None or target is not None):
        raise InputError("controlled= and target= belong to the maximin and online games.")
    if name != "minimax" and fresh is not None:
        raise InputError("fresh= belongs to the minimax game: pass game='minimax' with it.")
    model = private_model(model, device)
    x, y = read_labelled(test, "test", options.bounds)
    x = within_bounds(in_layout(model, x, "test x", device), "test x", options.bounds)
    x, y = x.to(device, copy=True), y.to(device)
    if name == "minimax" and fresh is None:
        if len(x) < 2:
            raise InputError("The minimax game needs two test inputs or more, or fresh=(x, y).")
        halves = torch.cat(deal(len(x), 1, options.order, device)).tensor_split(2)
        kept, aside = (half.sort().values for half in halves)
        x, y, fresh = x[kept], y[kept], (x[aside], y[aside])

    defender, batches = seat_defender(model, defense, x, source, options, device)
    check_classes(y, "test y", defender.subject.classes)
    if fresh is not None:
        xf, yf = _read_like(x, fresh, "fresh", defender.subject, options)
        fresh = within_bounds(xf, "fresh x", options.bounds).clone(), yf
    if defender.source is not None:
        within_bounds(defender.source[0], "source x", options.bounds)
    if options.pixels:
        _check_pixels(x if fresh is None else torch.cat([x, fresh[0]]), options)
    owned = owned_rows(controlled, batches, options.until).to(device)
    scored = owned if controlled is None else ~owned
    wishes = _wishes(target, len(x), defender.subject.classes).to(device)
    game = Game(
        name, defender, threat, options, x, y, batches, owned, scored, wishes, fresh, deadline
    )
    return game.undefended() if name == "minimax" and defense is None else game


def _read_like(x: Tensor, data: Any, name: str, subject: Subject, options: Options) -> Labelled:
    inputs, labels = read_labelled(data, name, options.bounds)
    inputs = in_layout(subject.model, inputs, f"{name} x", x.device)
    check_classes(labels, f"{name} y", subject.classes)
    if inputs.shape[1:] != x.shape[1:]:
        raise InputError(
            f"Rows of {name} x have shape {tuple(inputs.shape[1:])}, and the test inputs "
            f"{tuple(x.shape[1:])}. Resize one to the other."
        )
    return inputs.to(x.device), labels.to(x.device)


def _check_pixels(x: Tensor, options: Options) -> None:
    levels = PIXEL_LEVELS * x.double()
    if options.bounds != (0, 1) or (levels - levels.round()).abs().max() > 1e-3:
        raise InputError("pixels=True needs test inputs that are multiples of 1/255 in [0, 1].")


def _wishes(target: Any, count: int, classes: int) -> Tensor:
    if target is None:
        return torch.full((count,), -1)
    given = as_tensor(target, "target")
    wishes = read_labels(given if given.ndim else given.expand(count), "target", count)
    check_classes(wishes.masked_fill(wishes == -1, 0), "target", classes)
    return wishes
