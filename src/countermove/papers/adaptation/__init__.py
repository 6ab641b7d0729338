"""The deep learning experiments of "Test-time adaptation and adversarial robustness"."""

from countermove.papers.adaptation.experiments import EXPERIMENTS

__all__ = ["EXPERIMENTS"]
