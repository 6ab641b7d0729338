"""Private retraining: a secret model that never looks at the test batch."""

from torch import Tensor, nn

from countermove.defenses.parts import needed_source
from countermove.runtime.predictor import Labelled
from countermove.training.loop import Recipe, fit, reinitialise


class Retrain(Recipe):
    """Train F's architecture on the source data, from a random start."""

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None) -> nn.Module:
        return fit(reinitialise(model), needed_source(source, self), self)
