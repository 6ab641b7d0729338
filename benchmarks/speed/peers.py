"""Each peer's PGD, as a function of a model, inputs, labels, norm, budget and steps."""

import sys
from unittest.mock import MagicMock

for unused in "torchvision", "torchvision.transforms", "visdom":
    sys.modules.setdefault(unused, MagicMock())

import adv_lib.attacks  # noqa: E402
import foolbox  # noqa: E402
import torch  # noqa: E402
import torchattacks  # noqa: E402
from art.attacks.evasion import ProjectedGradientDescent  # noqa: E402
from art.estimators.classification import PyTorchClassifier  # noqa: E402


def step_size(eps, steps):
    return 2.5 * eps / steps


def by_foolbox(model, x, y, norm, eps, steps):
    kind = foolbox.attacks.LinfPGD if norm == "linf" else foolbox.attacks.L2PGD
    attack = kind(abs_stepsize=step_size(eps, steps), steps=steps)
    return attack.run(foolbox.PyTorchModel(model, (0, 1), device=x.device), x, y, epsilon=eps)


def by_torchattacks(model, x, y, norm, eps, steps):
    kind = torchattacks.PGD if norm == "linf" else torchattacks.PGDL2
    return kind(model, eps, step_size(eps, steps), steps)(x, y)


def for_art(model, x, optimizer=None):
    return PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), x.shape[1:], 10, optimizer,
        clip_values=(0, 1), device_type="gpu" if x.is_cuda else "cpu",
    )  # fmt: skip


def by_art(model, x, y, norm, eps, steps):
    attack = ProjectedGradientDescent(
        for_art(model, x), "inf" if norm == "linf" else 2, eps, step_size(eps, steps),
        max_iter=steps, num_random_init=1, batch_size=len(x), verbose=False,
    )  # fmt: skip
    return torch.from_numpy(attack.generate(x.cpu().numpy(), y.cpu().numpy())).to(x)


def by_adv_lib(model, x, y, norm, eps, steps):
    size = step_size(eps, steps)
    return adv_lib.attacks.pgd_linf(model, x, y, eps, steps=steps, absolute_step_size=size)


def pgds(norm):
    found = {"foolbox": by_foolbox, "torchattacks": by_torchattacks, "ART": by_art}
    return found | ({"adv-lib": by_adv_lib} if norm == "linf" else {})  # It has no PGD in L2


def in_batches(attack, size, model, x, y, *threat):
    parts = zip(x.split(size), y.split(size), strict=True)
    return torch.cat([attack(model, *part, *threat).detach() for part in parts])
