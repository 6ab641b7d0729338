"""Data sets, and reading the forms in which people hold their own."""

from countermove.data.digits import digits

__all__ = ["digits"]
