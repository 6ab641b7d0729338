"""Timing in turn, and the models and data that the tables share."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from subjects import DigitViT, LeNet, ResNet20, table, table_net

import countermove as cm
from countermove.runtime.device import has_bf16

# The network, its data, and how it is trained
RECIPES = {
    "digit_net": (cm.models.digit_net, "mnist", {"epochs": 1}),
    "cifar_net": (cm.models.cifar_net, "cifar10", {"epochs": 2}),
    "ResNet-18": (cm.models.resnet18, "cifar10", {"epochs": 0.03, "minibatch": 32}),
    "two-headed ResNet-26": (cm.models.TwoHeadedResNet, "cifar10", {"epochs": 0.05}),
    "ViT": (DigitViT, "mnist", {"epochs": 1}),
    "table": (table_net, "table", {"epochs": 1}),
    "robust cifar_net": (
        cm.models.cifar_net,
        "cifar10",
        {"method": "pgd", "attack_steps": 2, "eps": "8/255", "epochs": 8, "augment": True},
    ),
}
OUTSIDE = {
    "LeNet": (LeNet, "mnist", "mnist_lenet5_advtrained.npz"),
    "ResNet-20": (ResNet20, "cifar10", "cifar10_resnet20.npz"),
}


@dataclass
class Timing:
    seconds: list[float]
    scores: list[float]

    @property
    def median(self):
        return statistics.median(self.seconds)

    @property
    def score(self):
        return statistics.mean(self.scores)

    def __str__(self):
        middle, least, most = (
            f"{value:.0f}" if value >= 100 else f"{value:.3g}"
            for value in (self.median, min(self.seconds), max(self.seconds))
        )
        return f"{middle} ({least} to {most})" if self.seconds[1:] else middle

    def against(self, peer):
        return f"{peer.median / self.median:.1f}"


@dataclass
class Bench:
    weights: Path
    cache: Path
    cases: list[str]
    device: torch.device
    repeats: int
    scale: float

    @property
    def quietly(self):
        return {"device": self.device, "progress": False}

    @property
    def precisions(self):
        """The values of `bf16` that make a difference here."""
        return (False, True) if has_bf16(self.device) else (False,)

    def by_precision(self, unit):
        return [f"{'bf16' if bf16 else 'float32'}, {unit}" for bf16 in self.precisions]

    def clock(self):
        """One thread's own time is less disturbed by what else the machine does."""
        alone = self.device.type == "cpu" and torch.get_num_threads() == 1
        return time.process_time() if alone else time.perf_counter()

    def wants(self, case):
        return any(words in case for words in self.cases)

    def scaled(self, count):
        return max(round(count * self.scale), 4)

    def data(self, name, split, count=None):
        read = table if name == "table" else getattr(cm.data, name)
        return [values[:count].to(self.device) for values in read(split)]

    def model(self, name):
        """A trained network with its weights frozen, and the name of its data."""
        if name in OUTSIDE:
            make, data, file = OUTSIDE[name]
            model = cm.models.load_weights(make(), self.weights / file)
        else:
            (make, data, recipe), file = RECIPES[name], self.cache / name / "weights.safetensors"
            torch.manual_seed(0)
            if not file.exists():
                cm.train(
                    make(), self.data(data, "train"), **recipe, out=file.parent, **self.quietly
                )
            model = cm.models.load_weights(make(), file)
        return model.to(self.device).eval().requires_grad_(False), data

    def accuracy(self, model, x, y, defense=None, **keywords):
        found = cm.predict(model, defense, x.detach(), **keywords, **self.quietly)
        return float((found == y).float().mean())

    def timed(self, run, seed=0):
        torch.manual_seed(seed)
        wait = torch.get_device_module(self.device).synchronize
        wait()
        began = self.clock()
        outcome = run(seed)
        wait()
        return self.clock() - began, outcome

    def race(self, runners, score, repeats=None):
        """Each of `runners`, a function of a seed, in turn. `score` is outside the clock."""
        timings = [Timing([], []) for _ in runners]
        for seed in range(repeats or self.repeats):
            for run, timing in zip(runners, timings, strict=True):
                seconds, outcome = self.timed(run, seed)
                timing.seconds.append(seconds)
                timing.scores.append(score(outcome))
        return timings

    def fastest(self, runners):
        """The key of the runner that is quickest once it is warm."""
        return min(runners, key=lambda key: min(self.timed(runners[key])[0] for _ in range(2)))


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ratios(timings):
    """Of all the others against the first."""
    return ", ".join(timing.against(timings[0]) for timing in timings[1:])


def percents(*timings):
    return ", ".join(f"{100 * timing.score:.1f}" for timing in timings)
