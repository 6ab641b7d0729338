"""The two papers' Gaussian models, where exact answers are known. See docs/gaussian.md."""

from countermove.gaussian.data import Gaussian
from countermove.gaussian.dynamics import expected_path, positive_share
from countermove.gaussian.finite import FiniteGame
from countermove.gaussian.linear import Linear, mean_classifier
from countermove.gaussian.separation import Outcome, play
from countermove.gaussian.theorem import Theorem1
from countermove.gaussian.training import History, Objective, Schedule, train
from countermove.gaussian.transductive import Transductive, data_attack

__all__ = [
    "FiniteGame",
    "Gaussian",
    "History",
    "Linear",
    "Objective",
    "Outcome",
    "Schedule",
    "Theorem1",
    "Transductive",
    "data_attack",
    "expected_path",
    "mean_classifier",
    "play",
    "positive_share",
    "train",
]
