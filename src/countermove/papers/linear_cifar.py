"""Figures 4 and 7 of Hayes's paper on linear classifiers: CIFAR-10 under very large budgets."""

from typing import Literal

import torch.nn.functional as F
from torch import nn

from countermove.data.sets import NAMED, Split
from countermove.models import cifar_net, resnet18
from countermove.papers.plots import panels, select
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, Scale
from countermove.progress import say
from countermove.runtime.predictor import Labelled
from countermove.runtime.seeds import seeded
from countermove.settings import Settings
from countermove.threat import Threat
from countermove.training.adversary import adversarial_examples
from countermove.training.api import train
from countermove.training.trained import Trained

_SHOWN = 8


class Training(Settings):
    """The paper gives the network, the rates, their drops and PGD's ten steps."""

    levels: tuple[int, ...] = (0, 32, 127, 255)  # The budgets, of 255. The control at 0 is ours
    data: Literal["cifar10", "digits"] = "cifar10"
    width: int | None = None  # Of the small network that stands in for ResNet-18
    inputs: int = 50_000
    test_inputs: int = 10_000
    epochs: int = 200  # So that the rate drops at epochs 100 and 150
    minibatch: int = 128
    attack_steps: int = 10

    def network(self) -> nn.Module:
        return resnet18() if self.width is None else cifar_net(self.width)

    def images(self, split: Split) -> Labelled:
        count = self.inputs if split == "train" else self.test_inputs
        x, y = (part[:count] for part in NAMED[self.data](split))
        margin = (32 - x.shape[2]) // 2  # Digits are given CIFAR-10's shape
        return F.pad(x, [margin] * 4).expand(-1, 3, -1, -1), y


def _trained(settings: Training, level: int, job: Job) -> Trained:
    say(f"Training at ε = {level}/255.")
    seed = job.seed.child("linear-cifar")
    with seeded(seed):
        network = settings.network()
    return train(
        network,
        settings.images("train"),
        "pgd",
        eps=level / 255,
        attack_steps=settings.attack_steps,
        epochs=settings.epochs,
        minibatch=settings.minibatch,
        optimizer="sgd",
        lr=0.1,
        schedule="drops",
        augment=True,
        test=settings.images("test"),
        seed=seed.value,
        device=job.device,
        out=job.folder("linear-cifar", settings, level),
    )


def _curves(settings: Training, job: Job) -> Findings:
    rows: list[Row] = []
    figure, [[scores, losses]] = panels(1, 2)
    for level in settings.levels:
        for epoch in _trained(settings, level, job).summary.history:
            assert epoch.test_accuracy is not None
            figures = {"accuracy": epoch.test_accuracy, "loss": epoch.loss}
            rows.append({"eps": level / 255, "epoch": round(epoch.epoch), **figures})
        epochs, accuracy, loss = select(rows, "epoch", "accuracy", "loss", eps=level / 255)
        style = "--" if level == 255 else "-"  # It may lie exactly on another line
        scores.plot(epochs, accuracy, style, label=f"ε = {level}/255")
        losses.plot(epochs, loss, style)
    scores.axhline(0.1, color="black", linestyle=":", label="Chance")
    scores.set(xlabel="Epoch", ylabel="Clean test accuracy", ylim=(0, 1))
    losses.set(xlabel="Epoch", ylabel="Training loss under PGD")
    figure.legend(*scores.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return Findings(rows, figure)


def _pictures(settings: Training, job: Job) -> Findings:
    """What training at each budget is shown: PGD's examples against that run's own model."""
    x, y = (part[:_SHOWN].to(job.device) for part in settings.images("train"))
    rows: list[Row] = []
    figure, grid = panels(len(settings.levels), _SHOWN, (1.0, 1.0))
    for level, line in zip(settings.levels, grid, strict=True):
        model, threat = _trained(settings, level, job).model, Threat(level / 255)
        attacked = adversarial_examples(model, x, y, threat, settings.attack_steps)
        for number, (axes, image) in enumerate(zip(line, attacked, strict=True)):
            change = (image - x[number]).abs()
            sizes = {"largest_change": float(change.max()), "mean_change": float(change.mean())}
            rows.append({"eps": threat.eps, "image": number, "label": int(y[number]), **sizes})
            axes.imshow(image.permute(1, 2, 0).cpu().numpy(), interpolation="nearest")
            axes.set(xticks=[], yticks=[], frame_on=False)
        line[0].set_ylabel(f"ε = {level}/255", fontsize="small")
    return Findings(rows, figure)


_SCALES: dict[Scale, Training] = {
    "smoke": Training(
        data="digits", width=4, inputs=64, test_inputs=64, epochs=2, minibatch=32, attack_steps=2
    ),
    "laptop": Training(width=32, inputs=10_000, test_inputs=2000, epochs=10),
    "paper": Training(),
}
_COSTS: dict[Scale, str] = {
    "laptop": "about 15 minutes on one core. Figures 4 and 7 share their models.",
    "paper": "ResNet-18 for 200 epochs at each budget, about 8e17 operations in all. That is "
    "six weeks on one CPU core, so use a GPU. Figures 4 and 7 share their models.",
}
FIGURES = [
    Reproduction(f"linear-figure-{number}", about, run, _SCALES, _COSTS)
    for number, about, run in [
        (4, "Adversarial training on CIFAR-10 at ε = 32, 127 and 255 of 255", _curves),
        (7, "CIFAR-10's images at those budgets", _pictures),
    ]
]
