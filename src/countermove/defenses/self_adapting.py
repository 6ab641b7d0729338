"""Methods that adapt inside `forward`, as Tent's own code does, in the form of a defense."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from countermove.errors import InputError
from countermove.runtime.copies import Closure, private_copy
from countermove.runtime.predictor import Labelled, Predictor, logits_of
from countermove.runtime.traits import agree

_called: ContextVar[list[nn.Module] | None] = ContextVar("called", default=None)


@dataclass(frozen=True)
class SelfAdapting:
    """`make(model)` returns the wrapper. It is called once on each batch, and is the state."""

    make: Callable[[nn.Module], Predictor]

    def __post_init__(self) -> None:
        if isinstance(self.make, nn.Module) or not callable(self.make):
            raise InputError(
                "SelfAdapting takes a function that wraps a model, such as "
                "lambda model: MyTent(model), and not a model that is already wrapped."
            )

    def __call__(
        self,
        model: nn.Module,
        x: Tensor,
        source: Labelled | None = None,
        state: Predictor | None = None,
    ) -> tuple[Predictor, Predictor]:
        wrapper = self._wrap(model) if state is None else state
        before = private_copy(wrapper, "the wrapper")
        called: list[nn.Module] = []
        token = _called.set(called)
        try:
            logits = logits_of(wrapper, x).detach()
        finally:
            _called.reset(token)
        if called:
            adapted = private_copy(called[-1], "the adapted model").requires_grad_(False)
            if _explains(adapted, x, logits):
                return _Answered(adapted, x, logits), wrapper

        # No one network stands behind the answers, so the attacker must face the whole wrapper.
        @torch.enable_grad()
        def whole(batch: Tensor) -> Any:
            return private_copy(before, "the wrapper")(batch)

        return _Answered(whole, x, logits), wrapper

    def _wrap(self, model: nn.Module) -> Predictor:
        # A wrapper may adapt a hidden deep copy, and a hook is copied along with the model.
        model.register_forward_hook(_note_call)
        wrapper = self.make(model)
        if not callable(wrapper):
            raise InputError(f"SelfAdapting's function must return the wrapper, not {wrapper!r}.")
        return Closure(wrapper) if isinstance(wrapper, FunctionType) else wrapper


def _note_call(module: nn.Module, inputs: Any, output: Any) -> None:
    if (called := _called.get()) is not None:
        called[:] = [module]


def _explains(network: nn.Module, x: Tensor, logits: Tensor) -> bool:
    """Whether the network gives the wrapper's logits, but for one small update or its dropout."""
    own = logits_of(network, x).detach()
    return own.shape == logits.shape and agree(own.log_softmax(1), logits.log_softmax(1), 0.25)


class _Answered(nn.Module):
    """`predictor`, except that on the batch `x` its logits are exactly those that were given."""

    def __init__(self, predictor: Predictor, x: Tensor, logits: Tensor) -> None:
        super().__init__()
        self.predictor, self.x, self.logits = predictor, x.clone(), logits

    def forward(self, x: Tensor) -> Tensor:
        known = x.equal(self.x)
        if known and not x.requires_grad:
            return self.logits.clone()
        own = logits_of(self.predictor, x)
        return self.logits + (own - own.detach()) if known else own
