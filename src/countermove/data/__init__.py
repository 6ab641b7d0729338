"""Data sets, and readers for the forms in which users hold their own."""

from countermove.data.digits import digits
from countermove.data.sets import cifar10, mnist

__all__ = ["cifar10", "digits", "mnist"]
