"""Data sets, and readers for the forms in which users hold their own."""

from countermove.data.colour_digits import mnist_m
from countermove.data.corruptions import CORRUPTIONS, cifar10_fog, cifar10c
from countermove.data.digits import digits
from countermove.data.generators import blend_with_photos, fog
from countermove.data.sets import cifar10, mnist

__all__ = [
    "CORRUPTIONS",
    "blend_with_photos",
    "cifar10",
    "cifar10_fog",
    "cifar10c",
    "digits",
    "fog",
    "mnist",
    "mnist_m",
]
