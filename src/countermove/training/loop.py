"""The one training loop, on the fast path. By default it is Adam on a one-cycle schedule."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from countermove.progress import track
from countermove.runtime.fast import PROBE_ROWS, choose_shortcuts
from countermove.runtime.predictor import Labelled, logits_of
from countermove.runtime.replay import Replayed, Work
from countermove.runtime.traits import footprint_of
from countermove.settings import Settings

OptimizerName = Literal["adam", "sgd"]
ScheduleName = Literal["one-cycle", "triangle", "drops", "constant"]
# A function of its tensors and the weights alone, since on a GPU it is replayed and not called.
# If it gives several terms, their sum is minimised.
StepLoss = Callable[..., Tensor]


class Recipe(Settings):
    steps: PositiveInt = 1000
    minibatch: PositiveInt = 64
    lr: PositiveFloat = 3e-3  # At the peak of the schedule
    bf16: bool = True  # Where the hardware has it and the probe allows it
    optimizer: OptimizerName = "adam"  # SGD has momentum 0.9
    weight_decay: NonNegativeFloat = 0.0
    schedule: ScheduleName = "one-cycle"
    # The shares of the run after which the schedule "drops" divides the rate by 10
    drops: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.75)


class Trainer:
    """Takes a recipe's steps on `model`, and on `extra` layers that only the loss uses."""

    def __init__(self, recipe: Recipe, model: nn.Module, sample: Tensor, *extra: nn.Module) -> None:
        self.recipe, self.device = recipe, sample.device
        noisy = _noisy(sample[:PROBE_ROWS])
        footprint = footprint_of(model.eval(), noisy)
        self.shortcuts = choose_shortcuts(model, noisy, footprint, recipe.bf16)
        self.layers = nn.ModuleList([model, *extra]).train().requires_grad_()
        self.optimizer = _optimizer(recipe, self.layers)
        self.taken = 0
        self.schedule = _schedule(recipe, self.optimizer, self.taken)
        self._last: tuple[StepLoss, list[nn.Parameter], Work] | None = None

    def step(self, loss: StepLoss, *inputs: Tensor) -> Tensor:
        """One step on `loss(*inputs)`, whose value is returned."""
        if self._last is None or self._last[0] != loss:
            self._last = loss, *self._slopes_of(loss)
        _, weights, slopes = self._last
        value, *gradients = slopes(*inputs)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        self.optimizer.step()
        self.schedule.step()
        self.taken += 1
        return value

    def run(self, loss: StepLoss, feeds: Iterator[tuple[Tensor, ...]], label: str) -> Tensor:
        """Take all the steps, each on the next of `feeds`, and return their losses."""
        losses = [self.step(loss, *next(feeds)) for _ in track(range(self.recipe.steps), label)]
        self.optimizer.zero_grad()
        self.layers.eval().requires_grad_(False)
        self._last = None
        return torch.stack(losses)

    def _slopes_of(self, loss: StepLoss) -> tuple[list[nn.Parameter], Work]:
        """The weights that `loss` has reached, and a function for its value and their gradients."""
        layers, shortcuts, device = self.layers, self.shortcuts, self.device
        opened = [weight for weight in layers.parameters() if weight.requires_grad]
        reached: list[nn.Parameter] = []

        def slopes(*inputs: Tensor) -> tuple[Tensor, ...]:
            with shortcuts.applied(device):
                value = loss(*inputs)
            for weight in opened:
                weight.grad = None
            value.sum().backward()
            reached[:] = [weight for weight in opened if weight.grad is not None]
            return value.detach(), *(w.grad for w in opened if w.grad is not None)

        def addresses() -> list[int]:  # A layer may replace a buffer, and not update it in place
            return [buffer.data_ptr() for buffer in layers.buffers()]

        return reached, Replayed(slopes, addresses)

    def moments(self) -> dict[str, Tensor]:
        """What the optimiser remembers of each weight."""
        state = self.optimizer.state_dict()["state"]
        return {f"{i}.{name}": value for i in state for name, value in state[i].items()}

    def resume(self, moments: dict[str, Tensor], taken: int) -> None:
        """Go on as the trainer that had these `moments` after `taken` steps."""
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in moments.items():
            index, name = key.split(".")
            weight = self.optimizer.param_groups[0]["params"][int(index)]
            # Fused optimisers need each moment laid out in memory as its weight is.
            state[int(index)][name] = torch.empty_like(weight).copy_(value) if value.ndim else value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.taken = taken
        self.schedule = _schedule(self.recipe, self.optimizer, taken)


def _optimizer(recipe: Recipe, layers: nn.Module) -> Optimizer:
    if recipe.optimizer == "sgd":
        return SGD(layers.parameters(), recipe.lr, 0.9, weight_decay=recipe.weight_decay)
    return Adam(layers.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)


def _schedule(recipe: Recipe, optimizer: Optimizer, taken: int) -> LRScheduler:
    steps = recipe.steps
    if recipe.schedule == "one-cycle":
        return OneCycleLR(optimizer, recipe.lr, total_steps=max(steps, 4), last_epoch=taken - 1)
    shares: dict[str, Callable[[int], float]] = {
        "triangle": lambda step: max(1 - abs(2 * (step + 0.5) / steps - 1), 0),
        "drops": lambda step: 0.1 ** sum(step >= round(drop * steps) for drop in recipe.drops),
        "constant": lambda step: 1.0,
    }
    return LambdaLR(optimizer, shares[recipe.schedule], last_epoch=taken - 1)


def _noisy(x: Tensor) -> Tensor:
    return x + 0.05 * x.float().std() * torch.randn_like(x)  # Breaks ties in pooling


def minibatches(count: int, size: int, device: torch.device) -> Iterator[Tensor]:
    """Row numbers without end, epoch after shuffled epoch. Every minibatch is full."""
    size = max(size, 2)  # BatchNorm needs two rows
    queue = torch.empty(0, dtype=torch.long, device=device)
    while True:
        while len(queue) < size:
            queue = torch.cat([queue, torch.randperm(count, device=device)])
        yield queue[:size]
        queue = queue[size:]


def reinitialise(model: nn.Module) -> nn.Module:
    """Draw every weight afresh from the global generator, in place."""
    for layer in model.modules():
        reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
        if reset is not None:
            reset()
            continue
        for weight in layer.parameters(recurse=False):  # Position embeddings and the like
            values = weight.detach().float()
            nn.init.normal_(weight, float(values.mean()), float(values.std(correction=0)))
    return model


def fit(model: nn.Module, data: Labelled, recipe: Recipe) -> nn.Module:
    """Train `model` in place with cross-entropy."""
    x, y = data
    batches = minibatches(len(x), recipe.minibatch, x.device)

    def loss(rows: Tensor) -> Tensor:
        return F.cross_entropy(logits_of(model, x[rows]), y[rows])

    Trainer(recipe, model, x).run(loss, zip(batches), "training")
    return model
