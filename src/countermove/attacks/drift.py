"""Poison for a defense that hides its update. It is assumed to lower entropy by training scales and
shifts, as most do, and the poison makes that step point somewhere harmful."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from countermove.attacks.base import whole_batch
from countermove.attacks.bilevel import fine_steps
from countermove.attacks.view import View
from countermove.runtime.copies import private_copy
from countermove.runtime.predictor import Predictor, logits_of
from countermove.runtime.second_order import twice_differentiable
from countermove.runtime.statistics import LiveStatistics
from countermove.store.twins import tensors_in


def misleading_gradient(view: View, steps: int) -> Tensor | None:
    """On the network that the defense has reached, or on F if that can't be differentiated."""
    reached = view.glance(view.x).predictor
    for network in reached, LiveStatistics(private_copy(view.model, "the model")):
        weights = [w for w in tensors_in(network) if isinstance(w, nn.Parameter) and w.ndim == 1]
        try:
            return _against(view, network, weights, steps)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError, ValueError:  # No weights, or no second derivative
            continue
    if weights:
        view.log.flags.add("no-second-derivative")
    return None


def _against(view: View, network: Predictor, weights: Sequence[Tensor], steps: int) -> Tensor:
    for weight in weights:
        weight.requires_grad_()

    def slope(loss: Tensor, graph: bool) -> Tensor:
        parts = torch.autograd.grad(loss, weights, create_graph=graph, materialize_grads=True)
        return torch.cat(parts).float()

    x, goal = (view.later.x, view.later.goal) if view.later else (view.x, view.goal)
    harmful = slope(
        goal.harm(logits_of(network, view.for_model(x).clone().requires_grad_())), False
    )

    @twice_differentiable()
    def agreement(points: Tensor) -> Tensor:
        log_shares = logits_of(network, view.for_model(points)).log_softmax(1)
        step = slope((log_shares.exp() * log_shares).sum(1).mean(), graph=True)
        # Between plain descent, whose step is the gradient, and Adam, whose step is its sign.
        return harmful @ torch.asinh(step / (0.1 * step.detach().std() + 1e-30))

    # A clean input is classified too confidently to move the weights at all.
    start, objective = view.ball.sample(view.generator), whole_batch(view, agreement, lasting=False)
    return view.ascend(objective, view.ball, fine_steps(view), start, steps)
