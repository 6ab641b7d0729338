"""The one training loop: Adam on a one-cycle schedule, on the fast path."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from countermove.progress import track
from countermove.runtime.fast import PROBE_ROWS, Shortcuts, choose_shortcuts
from countermove.runtime.predictor import Labelled, logits_of
from countermove.runtime.traits import footprint_of
from countermove.settings import Settings


class Recipe(Settings):
    steps: PositiveInt = 1000
    minibatch: PositiveInt = 64
    lr: PositiveFloat = 3e-3  # At the peak of the cycle
    bf16: bool = True  # Where the hardware has it and the probe allows it


class Trainer:
    """Takes a recipe's steps on `model`, and on `extra` layers that only the loss uses."""

    def __init__(self, recipe: Recipe, model: nn.Module, sample: Tensor, *extra: nn.Module) -> None:
        self.recipe, self.device = recipe, sample.device
        self.shortcuts = _shortcuts_for(model, sample[:PROBE_ROWS], recipe.bf16)
        self.layers = nn.ModuleList([model, *extra]).train().requires_grad_()
        self.optimizer = torch.optim.Adam(self.layers.parameters(), fused=True)
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(
            self.optimizer, recipe.lr, total_steps=max(recipe.steps, 4)
        )
        self.taken = 0

    def step(self, loss: Callable[[], Tensor]) -> None:
        with self.shortcuts.applied(self.device):
            value = loss()
        self.optimizer.zero_grad()
        value.backward()
        self.optimizer.step()
        self.schedule.step()
        self.taken += 1

    def run(self, loss: Callable[[], Tensor], label: str) -> None:
        for _ in track(range(self.recipe.steps), label):
            self.step(loss)
        self.optimizer.zero_grad()
        self.layers.eval().requires_grad_(False)


def _shortcuts_for(model: nn.Module, sample: Tensor, bf16: bool) -> Shortcuts:
    noisy = sample + 0.05 * sample.float().std() * torch.randn_like(
        sample
    )  # Breaks ties in pooling
    return choose_shortcuts(model.eval(), noisy, footprint_of(model, noisy), bf16)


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

    def loss() -> Tensor:
        rows = next(batches)
        return F.cross_entropy(logits_of(model, x[rows]), y[rows])

    Trainer(recipe, model, x).run(loss, "training")
    return model
