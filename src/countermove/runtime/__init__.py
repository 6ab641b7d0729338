"""Devices, precision, seeds, and what can be learnt about a model by running it."""
