"""Grids of evaluations, each described by one TOML file."""

from countermove.studies.api import Studied, plan, run

__all__ = ["Studied", "plan", "run"]
