"""Poison for a defense that hides its update. It is assumed to lower entropy by training scales and
shifts, as most do, and the poison makes that step point somewhere harmful."""

import torch
from torch import Tensor

from countermove.ascent import MomentumStep, Reading
from countermove.attacks.view import View
from countermove.runtime.copies import private_copy
from countermove.runtime.predictor import logits_of
from countermove.runtime.statistics import LiveStatistics


def misleading_gradient(view: View, steps: int) -> Tensor | None:
    model = private_copy(view.model, "the model").requires_grad_(False)
    weights = [weight.requires_grad_() for weight in model.parameters() if weight.ndim == 1]
    live = LiveStatistics(model)

    def slope(loss: Tensor, graph: bool) -> Tensor:
        parts = torch.autograd.grad(loss, weights, create_graph=graph, materialize_grads=True)
        return torch.cat(parts).float()

    x, goal = (view.later.x, view.later.goal) if view.later else (view.x, view.goal)
    logits = logits_of(live, view.for_model(x))
    if not weights or not logits.requires_grad:
        return None
    # Small steps add up only if every batch pushes one way, so the class must depend on F alone.
    favourite = logits_of(model, view.for_model(torch.full_like(x[:2], 0.5)))[:1].argmax(1)
    rows = torch.arange(len(x), device=x.device)
    lead = goal.towards(favourite.expand(len(x)))(logits / logits.std(1, keepdim=True), rows)
    harmful = slope(lead[goal.counted].mean(), graph=False)

    def read(points: Tensor, rows: Tensor) -> Reading:
        points = points.detach().requires_grad_()
        log_shares = logits_of(live, view.for_model(points)).log_softmax(1)
        step = slope((log_shares.exp() * log_shares).sum(1).mean(), graph=True)
        # Between plain descent, whose step is the gradient, and Adam, whose step is its sign.
        agreement = harmful @ torch.asinh(step / (0.1 * step.detach().std() + 1e-30))
        (gradient,) = torch.autograd.grad(agreement, points, materialize_grads=True)
        view.log.gradients += len(rows)
        return Reading(agreement.detach().expand(len(rows)), gradient.nan_to_num(0, 0, 0))

    try:
        read(view.x, torch.arange(len(view.x)))
    except RuntimeError:  # F has a layer with no second derivative
        return None
    return view.ascend(read, view.ball, MomentumStep(), view.x, steps, keep_best=False)
