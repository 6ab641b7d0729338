"""The three scales. docs/adaptation.md lists what the `paper` scale assumes."""

from typing import Any

from countermove.attacks import Auto
from countermove.defenses import DANN, TTT, OnlineTTT
from countermove.papers.adaptation.domains import Domain, Origin
from countermove.papers.adaptation.pieces import Keywords, Network
from countermove.papers.adaptation.setups import Oblivious, Pair, Setup
from countermove.papers.reproduction import Scale


def _pairs(
    origin: Origin, mnist: Keywords, mnist_m: Keywords, cifar: Keywords, **every: Any
) -> tuple[Pair, ...]:
    """Table 1's four settings. Regenerated fog is made from CIFAR-10's release."""
    released: Origin = "release" if origin == "regenerated" else origin
    grey = Domain(name="MNIST", origin=released, channels=1)
    digits, coloured, pictures = (
        Domain(name=name, origin=released) for name in ("MNIST", "MNIST-M", "CIFAR-10")
    )
    foggy = Domain(name="fog", origin=origin)
    return (
        Pair(source=grey, target=grey, eps=0.3, **mnist, **every),
        Pair(source=digits, target=coloured, eps=8 / 255, **mnist_m, **every),
        Pair(source=pictures, target=pictures, eps=8 / 255, **cifar, **every),
        Pair(source=pictures, target=foggy, eps=8 / 255, **cifar, **every),
    )


def _networks(name: str, **shape: int) -> Keywords:
    return dict.fromkeys(["network", "robust_network"], Network(name=name, shape=shape))


def _pgd(steps: int, **recipe: object) -> Keywords:
    return {"method": "pgd", "attack_steps": steps, **recipe}


def _trainings(steps: int, **recipe: object) -> Keywords:
    hardened = _pgd(steps, **recipe)
    return {"standard": recipe, "adversarial": hardened, "adversarial_l2": hardened}


_DIGIT_ATTACKS = {"transfer_steps": 100, "adaptive_steps": 40}
_CIFAR_ATTACKS = {"transfer_steps": 20, "adaptive_steps": 7}


def _paper() -> Setup:
    """Appendix E.4."""
    # 100 passes over 10,000 test inputs
    dann = DANN(steps=7800, minibatch=128, lr=0.004, schedule="constant", reversal=0.1)
    adam = _trainings(40, epochs=100, lr=3e-4, schedule="constant")
    digits = adam | _DIGIT_ATTACKS | {"dann": dann}
    sgd: Keywords = {"optimizer": "sgd", "schedule": "drops", "augment": True}
    recipes = _trainings(7, epochs=150, drops=(75 / 150, 125 / 150), **sgd)
    return Setup(
        pairs=_pairs(
            "release",
            _networks("dann_digit_net", channels=1) | digits,
            _networks("dann_digit_net", channels=3) | digits,
            _networks("PreActResNet", depth=18) | recipes | _CIFAR_ATTACKS | {"dann": dann},
            inputs=10_000,
        ),
        oblivious=Oblivious(
            network=Network(name="TwoHeadedResNet", shape={"depth": 26}),
            standard=recipes["standard"],
            adversarial=recipes["adversarial"],
            defenses=(TTT(), OnlineTTT()),
            inputs=10_000,
        ),
        fpam_rounds=20,
        jfpam_rounds=100,
        minimax_inputs=4500,  # MNIST-M has 9,001 test images
        appendix_inputs=10_000,
        sizes=(100, 500, 1000, 5000, 10_000),
        lengths=(0.05, 0.1, 0.25, 0.5),
        levels=(2, 4, 8, 16, 32),
    )


def _laptop() -> Setup:
    mild = _pgd(3, epochs=1)  # Enough for a budget that leaves a digit as it is
    digits = _DIGIT_ATTACKS | {
        "standard": {"epochs": 1},
        "adversarial": mild,
        "adversarial_l2": mild,
    }
    mnist = {
        "adversarial": _pgd(10, epochs=6, minibatch=64),
        "dann": DANN(steps=600, lr=0.01, reversal=0.3),
    }
    mnist_m = {"dann": DANN(steps=1200, minibatch=32, lr=0.015, reversal=0.6, weight_decay=3e-4)}
    cifar = _CIFAR_ATTACKS | {
        "network": Network(name="cifar_net", shape={"width": 8}),
        "robust_network": Network(name="cifar_net", shape={"width": 32}),
        "standard": {"epochs": 2},
        "adversarial": _pgd(2, epochs=8, augment=True),
        "adversarial_l2": _pgd(2, epochs=2),
        "dann": DANN(steps=500, lr=0.01, reversal=0.3),
    }
    return Setup(
        pairs=_pairs(
            "regenerated",
            _networks("digit_net", channels=1) | digits | mnist,
            _networks("digit_net", channels=3) | digits | mnist_m,
            cifar,
            inputs=1000,
        ),
        oblivious=Oblivious(
            network=Network(name="TwoHeadedCifarNet", shape={"width": 16}),
            standard={"epochs": 3, "augment": True},
            adversarial=_pgd(2, epochs=5, lr=1e-3, bf16=False),  # A higher rate learns nothing
            defenses=(TTT(steps=3, views=16), OnlineTTT(views=16)),
            inputs=100,
        ),
        fpam_rounds=8,
        jfpam_rounds=50,
        minimax_inputs=1000,
        appendix_inputs=300,
        severities=(1, 2, 5),
        sizes=(100, 1000),
        lengths=(0.125, 0.25, 0.5),
        levels=(8,),
    )


def _smoke() -> Setup:
    recipes = _trainings(2, epochs=1, minibatch=32, bf16=False)
    every = recipes | {"transfer_steps": 2, "adaptive_steps": 1}
    every["dann"] = DANN(steps=2, minibatch=4, bf16=False)
    return Setup(
        pairs=_pairs(
            "shipped",
            _networks("small_digit_net", channels=1) | every,
            _networks("small_digit_net", channels=3) | every,
            _networks("cifar_net", width=2) | every,
            inputs=2,
            trials=1,
        ),
        oblivious=Oblivious(
            network=Network(name="TwoHeadedCifarNet", shape={"width": 2, "groups": 1}),
            standard={"epochs": 0.01, "minibatch": 4, "bf16": False},
            adversarial=_pgd(2, epochs=0.01, minibatch=4, bf16=False),
            defenses=(TTT(steps=1, views=2),),
            inputs=1,
        ),
        fpam_rounds=2,
        jfpam_rounds=1,
        minimax_inputs=2,
        appendix_inputs=2,
        severities=(5,),
        sizes=(2,),
        lengths=(0.5,),
        levels=(8,),
        effort=Auto(steps=1, rounds=1, patience=1, targets=1, queries=0),
    )


SCALES: dict[Scale, Setup] = {"smoke": _smoke(), "laptop": _laptop(), "paper": _paper()}
