"""`countermove train`. Nothing here imports torch until the command runs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from countermove.cli import options as o
from countermove.cli.options import DATA, OUTPUT, Text, option
from countermove.cli.refusal import refusing
from countermove.loading.texts import number, numbers

if TYPE_CHECKING:
    from countermove.training.trained import Trained

METHOD, RECIPE = "Method", "Recipe"


def train_command(
    model: o.Model,
    data: Annotated[
        str, option(DATA, "DATA", "Labelled data to train on. Of a data set, its training split.")
    ],
    out: Annotated[
        Path,
        option(OUTPUT, "FOLDER", "Save the weights here. The same command resumes a killed run."),
    ],
    weights: o.Weights = None,
    model_set: o.ModelSet = None,
    mean: o.Mean = None,
    std: o.Std = None,
    test: Annotated[
        Text, option(DATA, "DATA", "Report clean accuracy on this after each epoch.")
    ] = None,
    limit: Annotated[
        int | None, option(DATA, "N", "Use only this many training inputs.", min=1)
    ] = None,
    classes: o.Classes = None,
    size: o.Size = None,
    label: o.Label = None,
    bounds: o.Bounds = None,
    method: Annotated[str, option(METHOD, "NAME", "standard, pgd, fast or trades.")] = "standard",
    eps: Annotated[
        Text, option(METHOD, "NUMBER", "The budget to train against, such as 8/255 or 0.3.")
    ] = None,
    norm: Annotated[str, option(METHOD, "linf|l2", "The norm of the budget.")] = "linf",
    attack_steps: Annotated[
        int | None, option(METHOD, "N", "Of the inner attack. Default: 10, or 1 for fast.")
    ] = None,
    step_size: Annotated[
        Text, option(METHOD, "NUMBER", "Of the inner attack. Default: follows from its steps.")
    ] = None,
    beta: Annotated[
        float | None, option(METHOD, "NUMBER", "The weight of TRADES's divergence. Default: 6.")
    ] = None,
    rotation: Annotated[
        bool | None,
        option(METHOD, None, "Train TTT's rotation head too. Default: if the model has one."),
    ] = None,
    augment: Annotated[
        bool, option(METHOD, None, "Crop and flip at random, as is usual on CIFAR.", "--augment")
    ] = False,
    epochs: Annotated[float, option(RECIPE, "NUMBER", "Passes over the data.")] = 10,
    minibatch: Annotated[int, option(RECIPE, "N", "Inputs in a step.")] = 128,
    optimizer: Annotated[str, option(RECIPE, "adam|sgd", "SGD has momentum 0.9.")] = "adam",
    lr: Annotated[
        float | None, option(RECIPE, "NUMBER", "The peak rate. Default: 0.003, or 0.1 for SGD.")
    ] = None,
    weight_decay: Annotated[
        float | None, option(RECIPE, "NUMBER", "Default: 0, or 0.0005 for SGD.")
    ] = None,
    schedule: Annotated[
        str, option(RECIPE, "NAME", "one-cycle, triangle, drops or constant.")
    ] = "one-cycle",
    drops: Annotated[
        str, option(RECIPE, "A,B,...", "Shares of the run at which drops divides the rate by 10.")
    ] = "0.5,0.75",
    seed: Annotated[
        int, option(RECIPE, "N", "For the first weights, the order and the noise.", min=0)
    ] = 0,
    device: Annotated[
        Text, option(RECIPE, "NAME", "Default: the GPU if there is one.", "--device")
    ] = None,
    bf16: Annotated[
        bool, option(RECIPE, None, "Use bf16 where it changes next to nothing.")
    ] = True,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Train a model, plainly or against an attack, and save its weights."""
    given = SimpleNamespace(**locals(), defense=None, set_=None)
    with refusing(), redirect_stdout(sys.stderr):  # The user's code may print
        summary = _run(given).summary
    from countermove.training.trained import WEIGHTS

    if json:
        print(summary.model_dump_json())
        return
    if summary.test_accuracy is not None:
        print(f"Clean test accuracy: {summary.test_accuracy:.2%}.")
    print(f"The weights are in {out / WEIGHTS}.")


def _run(given: Any) -> Trained:
    from countermove.loading.players import players
    from countermove.training.api import train

    step_size = given.step_size and number(given.step_size, "--step-size")
    own = {"attack_steps": given.attack_steps, "step_size": step_size, "beta": given.beta}
    drops = tuple(numbers(given.drops, "--drops"))
    with players(given, given.data, given.seed) as loaded:
        reader = loaded.reader
        return train(
            loaded.model,
            reader.labelled(given.data, "train", given.limit),
            given.method,
            eps=given.eps,
            norm=given.norm,
            bounds=reader.bounds,
            epochs=given.epochs,
            minibatch=given.minibatch,
            optimizer=given.optimizer,
            lr=given.lr,
            weight_decay=given.weight_decay,
            schedule=given.schedule,
            drops=drops,
            augment=given.augment,
            rotation=given.rotation,
            test=given.test and reader.labelled(given.test, "test"),
            seed=given.seed,
            device=reader.device,
            bf16=given.bf16,
            out=given.out,
            progress=not given.quiet,
            **{name: value for name, value in own.items() if value is not None},
        )
