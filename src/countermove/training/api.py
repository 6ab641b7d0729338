"""`cm.train`."""

import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from countermove.data.arrays import check_classes, read_labelled, within_bounds
from countermove.errors import InputError
from countermove.progress import say, showing
from countermove.referee.model import Subject, in_layout, precision, private_model
from countermove.referee.options import Options, read_threat
from countermove.runtime.device import Device, choose_device, plain_autograd
from countermove.runtime.heap import reused_heap
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import Seed, seeded
from countermove.settings import Settings
from countermove.store.fingerprint import fingerprint
from countermove.store.journal import Journal
from countermove.store.run import open_run
from countermove.threat import Bounds, Norm, Threat
from countermove.training.course import Course, Plan, accuracy
from countermove.training.loop import OptimizerName, Recipe, ScheduleName
from countermove.training.methods import Method, Standard, method_named
from countermove.training.rotation import check_rotation_head, check_square
from countermove.training.trained import WEIGHTS, Summary, Trained


class _Choices(Settings):
    epochs: PositiveFloat
    minibatch: PositiveInt
    augment: bool
    rotation: bool | None


def train(
    model: nn.Module,
    data: Any,
    method: str = "standard",
    *,
    eps: float | str | None = None,
    norm: Norm = "linf",
    bounds: Bounds = (0, 1),
    epochs: float = 10,
    minibatch: int = 128,
    optimizer: OptimizerName = "adam",
    lr: float | None = None,
    weight_decay: float | None = None,
    schedule: ScheduleName = "one-cycle",
    drops: tuple[float, ...] = (0.5, 0.75),
    augment: bool = False,
    rotation: bool | None = None,
    test: Any = None,
    seed: int | None = 0,
    device: Device = None,
    bf16: bool = True,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Trained:
    """Train a copy of `model` from its present weights. The copy is the result's `.model`.

    `method` is "standard", "pgd", "fast" or "trades", and `settings` are its own. With `out`, the
    same call resumes a killed run. docs/training.md describes every keyword.
    """
    options = Options(norm=norm, bounds=bounds, seed=seed)
    choices = _Choices(epochs=epochs, minibatch=minibatch, augment=augment, rotation=rotation)
    chosen = method_named(method, **settings)
    threat = _threat(chosen, eps, options)
    root = Seed.secret() if options.seed is None else Seed(options.seed)
    with plain_autograd(), reused_heap(), seeded(root.child("set-up")), showing(progress):
        device = choose_device(device)
        model = private_model(model, device)
        if next(model.parameters(), None) is None:
            raise InputError("model must be a torch.nn.Module with weights to train.")
        data = _read(data, "data", model, options, device)
        test = None if test is None else _read(test, "test", model, options, device)
        count, sgd = len(data[0]), optimizer == "sgd"
        size = min(choices.minibatch, count)
        if size < 2:
            raise InputError("Training needs two inputs or more in a minibatch.")
        if choices.augment and data[0].ndim != 4:
            raise InputError("augment crops and flips images, and these inputs aren't images.")
        recipe = Recipe(
            steps=max(round(choices.epochs * (count // size)), 1),
            minibatch=size,
            optimizer=optimizer,
            lr=(0.1 if sgd else 3e-3) if lr is None else lr,
            weight_decay=5e-4 * sgd if weight_decay is None else weight_decay,
            schedule=schedule,
            drops=drops,
            bf16=bf16,
        )
        rotation = _rotates(model, data[0], choices.rotation)
        plan = Plan(recipe, chosen, threat, choices.augment, rotation)
        if out is None:
            trained = _train(plan, model, data, test, root, Journal())
        else:
            trained = _train_in(Path(out).expanduser(), plan, model, data, test, root, options.seed)
    if trained.summary.collapsed:
        warnings.warn(
            "One-step training collapsed: PGD breaks the last weights. Those that did best under "
            f"PGD were kept, from step {trained.summary.kept_step} of {recipe.steps}. "
            "Use the method 'pgd', or a smaller step_size.",
            stacklevel=2,
        )
    return trained


def _train(
    plan: Plan,
    model: nn.Module,
    data: Labelled,
    test: Labelled | None,
    root: Seed,
    journal: Journal,
) -> Trained:
    with seeded(root.child("training")):
        course = Course(plan, model, data, test, root)
        course.run(journal)
        watch = course.watch
        summary = Summary(
            settings=to_jsonable_python(_settings(plan) | {"seed": root.value}),
            history=course.history,
            checks=watch.checks,
            collapsed=watch.collapsed,
            kept_step=watch.best.step if watch.collapsed else plan.recipe.steps,
            test_accuracy=test and accuracy(model, test, plan.recipe.minibatch),
        )
    return Trained(model, summary)


def _train_in(
    folder: Path,
    plan: Plan,
    model: nn.Module,
    data: Labelled,
    test: Labelled | None,
    root: Seed,
    seed: int | None,
) -> Trained:
    key = {name: repr(value) for name, value in (_settings(plan) | {"seed": seed}).items()}
    key |= {"model": fingerprint(model), "data": fingerprint(data), "test": fingerprint(test)}
    with open_run(folder, lambda: key, root.value) as run:
        if run.finished:
            say(f"{folder} already holds this run's weights.")
            return Trained.read(folder, model)
        if (folder / WEIGHTS).exists() and not run.begun:
            raise InputError(f"{folder} holds other weights. Choose a new folder.")
        trained = _train(plan, model, data, test, Seed(run.seed), run.journal.at("checkpoint"))
        trained.write(folder)
        return trained


def _settings(plan: Plan) -> dict[str, Any]:
    return {
        "method": plan.method.name,
        **dict(plan.method),
        **asdict(plan.threat),
        **dict(plan.recipe),
        "augment": plan.augment,
        "rotation": plan.rotation,
    }


def _threat(method: Method, eps: Any, options: Options) -> Threat:
    if isinstance(method, Standard) and eps is not None:
        raise InputError("Standard training has no eps. Choose the method pgd, fast or trades.")
    if not isinstance(method, Standard) and eps is None:
        raise InputError(f"The method {method.name} needs a budget, such as eps='8/255'.")
    return read_threat(0 if eps is None else eps, options)


def _read(
    data: Any, name: str, model: nn.Module, options: Options, device: torch.device
) -> Labelled:
    x, y = read_labelled(data, name, options.bounds)
    x = within_bounds(in_layout(model, x, f"{name} x", device), f"{name} x", options.bounds)
    x = x.to(device, precision(model, x))
    check_classes(y, f"{name} y", Subject.of(model, x[:16].clone()).classes)
    return x, y.to(device)


def _rotates(model: nn.Module, x: Tensor, wanted: bool | None) -> bool:
    """Whether to train a rotation head as well. By default, if there is one."""
    if wanted is None:
        wanted = any(hasattr(layer, "rotation_logits") for layer in model.modules())
    if wanted:
        check_rotation_head(model)
        check_square(x)
    return wanted
