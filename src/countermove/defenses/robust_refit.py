"""RobustRefit: move second with a secret. An adversarially trained F is trained a little further in
private, also on the batch, and then reads each image through private warps."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from countermove.defenses.parts import OwnThreat, Share
from countermove.runtime.predictor import Labelled, logits_of
from countermove.threat import Threat
from countermove.training.adversary import evaluating
from countermove.training.loop import Recipe, Trainer, minibatches
from countermove.training.methods import PGD

_KNOTS = 4  # A side. The warp is linear between them


class RobustRefit(Recipe, OwnThreat):
    """With no source data nothing is trained. Inputs that aren't images are not warped."""

    steps: PositiveInt = 200
    attack_steps: PositiveInt = 5  # Of PGD on the source
    test_weight: NonNegativeFloat = 0.3
    radius: Share = 1 / 3  # Within which a test input is to keep its prediction, as a share of eps
    views: PositiveInt = 4
    reach: NonNegativeFloat = 1.0  # Of a warp, in pixels

    def __call__(self, model: nn.Module, x: Tensor, source: Labelled | None = None) -> nn.Module:
        threat = self.threat_on(x)
        if source is not None:
            self._refit(model, x, source, threat)
        model.eval().requires_grad_(False)
        return _Warped(model, x, self.views, self.reach) if x.ndim == 4 and self.reach else model

    def _refit(self, model: nn.Module, x: Tensor, source: Labelled, threat: Threat) -> None:
        (xs, ys), near = source, Threat(self.radius * threat.eps, threat.norm, threat.bounds)

        def loss(known: Tensor, unknown: Tensor) -> Tensor:
            total = PGD(attack_steps=self.attack_steps).loss(model, xs[known], ys[known], threat)
            if not self.test_weight:
                return total
            with evaluating(model), torch.no_grad():
                guesses = logits_of(model, x[unknown]).argmax(1)
            steady = PGD(attack_steps=3).loss(model, x[unknown], guesses, near)
            return total + self.test_weight * steady

        known = minibatches(len(xs), self.minibatch, x.device)
        unknown = minibatches(len(x), self.minibatch // 2, x.device)
        Trainer(self, model, xs).run(loss, zip(known, unknown, strict=True), "RobustRefit")


class _Warped(nn.Module):
    warps: Tensor

    def __init__(self, model: nn.Module, like: Tensor, views: int, reach: float) -> None:
        super().__init__()
        self.model, self.reach = model, reach
        self.register_buffer("warps", torch.stack([_warp(like, reach) for _ in range(views)]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self._through(warp, x) for warp in self.warps]).mean(0)

    def redrawn(self, x: Tensor) -> Tensor:
        return self._through(_warp(x, self.reach), x)

    def _through(self, warp: Tensor, x: Tensor) -> Tensor:
        return logits_of(self.model, x.flatten(2).index_select(2, warp).view(x.shape)).log_softmax(
            1
        )


def _warp(like: Tensor, reach: float) -> Tensor:
    """For each pixel, the number of the one that it shows. Whole pixels keep edges sharp."""
    height, width = like.shape[2:]
    knots = torch.empty(1, 2, _KNOTS, _KNOTS, device=like.device).uniform_(-reach, reach)
    down, across = F.interpolate(knots, (height, width), mode="bilinear", align_corners=True)[0]
    rows = (torch.arange(height, device=like.device)[:, None] + down).round().clamp(0, height - 1)
    columns = (torch.arange(width, device=like.device) + across).round().clamp(0, width - 1)
    return torch.flatten(rows.long() * width + columns.long())
