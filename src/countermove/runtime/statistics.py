"""Choose which statistics BatchNorm uses, inside any module or function, without editing it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from countermove.runtime.predictor import Predictor


class NormCall(NamedTuple):
    """The arguments of `F.batch_norm`."""

    input: Tensor
    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    def using(self, mean: Tensor, variance: Tensor) -> "NormCall":
        return self._replace(running_mean=mean, running_var=variance, training=False)


class _Rewrite(TorchFunctionMode):
    def __init__(self, rewrite: Callable[[NormCall], NormCall]) -> None:
        super().__init__()
        self.rewrite = rewrite

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm:
            return func(*self.rewrite(NormCall(*args, **(kwargs or {}))))
        return func(*args, **(kwargs or {}))


class LiveStatistics(nn.Module):
    """`predictor`, with every BatchNorm reading the batch in front of it."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, x: Tensor) -> Any:
        with _Rewrite(self._live):
            return self.predictor(x)

    @staticmethod
    def _live(call: NormCall) -> NormCall:
        if call.input.numel() == call.input.shape[1]:
            return call  # One value a channel has no variance, so the stored statistics stay
        return call._replace(running_mean=None, running_var=None, training=True)


class FrozenStatistics(nn.Module):
    """`predictor`, with every BatchNorm that reads its batch fixed at what it read from `x`."""

    def __init__(self, predictor: Predictor, x: Tensor) -> None:
        super().__init__()
        self.predictor = predictor
        self.seen: list[tuple[Tensor, Tensor]] = []
        with _Rewrite(self._record):
            predictor(x.clone())

    def _record(self, call: NormCall) -> NormCall:
        if call.training:
            values = call.input.detach().transpose(0, 1).flatten(1)
            variance, mean = torch.var_mean(values, 1, correction=0)
            self.seen.append((mean, variance))
            return call.using(mean, variance)
        assert call.running_mean is not None
        assert call.running_var is not None
        self.seen.append((call.running_mean, call.running_var))
        return call

    def forward(self, x: Tensor) -> Any:
        seen = iter(self.seen)

        def replay(call: NormCall) -> NormCall:
            statistics = next(seen, None)
            return call if statistics is None else call.using(*statistics)

        with _Rewrite(replay):
            return self.predictor(x)
