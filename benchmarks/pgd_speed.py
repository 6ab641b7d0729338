"""PGD beside foolbox's, with the same steps, step size and inputs, timed in turn."""

import argparse
import statistics
import time
from pathlib import Path

import foolbox
import torch
from subjects import LeNet, ResNet20, hardware

import countermove as cm


def compare(name, model, x, y, eps, steps, repeats):
    step_size = 2.5 * eps / steps

    def ours(bf16):
        return lambda seed: cm.attack(
            model, test=(x, y), eps=eps, method="pgd", steps=steps, step_size=step_size,
            seed=seed, bf16=bf16, device="cpu", progress=False,
        )  # fmt: skip

    def theirs(seed):
        torch.manual_seed(seed)
        peer = foolbox.attacks.LinfPGD(abs_stepsize=step_size, steps=steps)
        return peer.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), x, y, epsilon=eps)

    runners = {"foolbox": theirs, "countermove": ours(True), "countermove, float32": ours(False)}
    seconds, accuracy = ({runner: [] for runner in runners} for _ in range(2))
    for seed in range(repeats):
        for runner, run in runners.items():
            began = time.perf_counter()
            attacked = run(seed)
            seconds[runner].append(time.perf_counter() - began)
            accuracy[runner].append(float((cm.predict(model, None, attacked) == y).float().mean()))
    for runner, times in seconds.items():
        middle = statistics.median(times)
        print(
            f"| {name} | {runner} | {statistics.mean(accuracy[runner]):.1%} "
            f"| {middle:.1f} ({min(times):.1f} to {max(times):.1f}) "
            f"| {statistics.median(seconds['foolbox']) / middle:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="holds the two outside models")
    parser.add_argument("--inputs", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    torch.manual_seed(0)
    digits = [values[: options.inputs] for values in cm.data.mnist("test")]
    photos = [values[: options.inputs] for values in cm.data.cifar10("test")]
    small = cm.defenses.Retrain()(cm.models.digit_net(), digits[0], cm.data.mnist("train"))
    lenet = cm.models.load_weights(LeNet().eval(), options.weights / "mnist_lenet5_advtrained.npz")
    resnet = cm.models.load_weights(ResNet20().eval(), options.weights / "cifar10_resnet20.npz")

    print(hardware())
    print(
        "| Model | Attack | Accuracy left | Seconds | Times foolbox's speed |\n" + "|---" * 5 + "|"
    )
    # Budgets that leave some accuracy, so that a weaker attack would show.
    compare("`digit_net`, 0.1, 40 steps", small, *digits, 0.1, 40, options.repeats)
    compare("LeNet, 0.3, 40 steps", lenet, *digits, 0.3, 40, options.repeats)
    compare("ResNet-20, 1/255, 20 steps", resnet, *photos, 1 / 255, 20, options.repeats)
