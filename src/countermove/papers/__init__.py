"""The papers' experiments. A module here that defines a `Reproduction` is found by its name."""

from countermove.papers.registry import reproductions
from countermove.papers.reproduction import Findings, Job, Reproduction, Row, Scale
from countermove.papers.run import Reproduced, reproduce

__all__ = [
    "Findings",
    "Job",
    "Reproduced",
    "Reproduction",
    "Row",
    "Scale",
    "reproduce",
    "reproductions",
]
