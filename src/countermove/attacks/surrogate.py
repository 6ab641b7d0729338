"""A predictor in the attacker's hands: probed once, then run on the fast path."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial

import torch
from torch import Tensor

from countermove.attacks.doubt import with_doubt
from countermove.attacks.goal import Loss, spread_of
from countermove.attacks.straight_through import guided, straight_through
from countermove.runtime.fast import (
    PROBE_ROWS,
    Shortcuts,
    choose_shortcuts,
    chunk_rows,
    input_gradient,
    probe_loss,
)
from countermove.runtime.frozen import Frozen
from countermove.runtime.predictor import Predictor, logits_of
from countermove.runtime.replay import Replayed, Work, replays
from countermove.runtime.seeds import Seed, seeded
from countermove.runtime.traits import Footprint, Traits, agree, footprint_of

_DRAWS = 4, 32  # The fewest and most passes that a random predictor's gradient is averaged over
_DEAD_SHARE = 0.1
_GRAPHS = 3  # The last ones used are kept


class Surrogate:
    """`predictor` as met on the batch `x`, which is in the precision that it takes.

    The probes run on first use, since many surrogates are never asked for a gradient.
    """

    def __init__(
        self,
        predictor: Predictor,
        x: Tensor,
        traits: Traits,
        bf16: bool,
        guide: Predictor,
        report: Callable[[Surrogate, int], None],
    ) -> None:
        self.predictor = with_doubt(predictor) if traits.abstains else predictor
        self.x, self.traits, self._rates = x, traits, list[float | None]()
        self._sample = x if traits.coupled else x[:PROBE_ROWS]
        self._bf16, self._guide, self._report = bf16, guide, report
        self._recorded: dict[Hashable, Work] = {}

    @cached_property
    def _differentiable(self) -> tuple[Predictor, bool]:
        """The first of four forms that has a gradient, and whether it took a repair."""
        sample = self._sample
        if _dead_share(self.predictor, sample) <= _DEAD_SHARE:
            return self.predictor, False
        repairs = [straight_through(self.predictor, skip) for skip in (False, True)]
        repairs.append(guided(self.predictor, self._guide))
        for repair in repairs:
            if _dead_share(repair, sample) <= _DEAD_SHARE:
                return repair, True
        return min(self.predictor, *repairs, key=partial(_dead_share, x=sample)), True

    @property
    def masked(self) -> bool:
        """Whether its own gradients are zero, NaN or missing."""
        return self._differentiable[1]

    @cached_property
    def draws(self) -> int:
        """Enough passes that the noise in their mean gradient is half its signal."""
        if not self.traits.random:
            return 1
        form, (fewest, most) = self._differentiable[0], _DRAWS
        with seeded(Seed(0)):
            passes = [
                input_gradient(form, self._sample, probe_loss, Shortcuts())[1] for _ in range(8)
            ]
        noise, mean = torch.var_mean(torch.stack(passes).float().nan_to_num(0, 0, 0), 0)
        signal = (mean.square().sum() - noise.sum() / len(passes)).clamp(min=1e-30)
        return int((4 * noise.sum() / signal).clamp(fewest, most))

    @cached_property
    def uses_autograd(self) -> bool:
        """Whether it needs gradients to predict. If not, a pass need keep no activations."""

        def run(enabled: bool) -> Tensor:
            with seeded(Seed(0)), torch.set_grad_enabled(enabled):
                return logits_of(self.predictor, self._sample).detach()

        try:
            return not agree(run(True), run(False))
        except RuntimeError:
            return True

    @cached_property
    def footprint(self) -> Footprint:
        return footprint_of(self._differentiable[0], self.x)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        form, x = self._differentiable[0], self.x[:PROBE_ROWS]
        constant = form is self.predictor and not self.traits.random
        frozen = Frozen.of(form, x) if constant else None
        return choose_shortcuts(form, x, self.footprint, self._bf16, frozen)

    @cached_property
    def spread(self) -> float:
        logits = self.logits(self._sample)
        return float(spread_of(logits[:, : logits.shape[1] - self.traits.abstains]))

    def doubt_rate(self, clean: Tensor) -> float | None:
        """The spread of the logits for each unit of doubt, if the doubt has a gradient."""
        if self.traits.abstains and not self._rates:
            x = (clean if self.traits.coupled else clean[:PROBE_ROWS]).to(self.x.dtype)
            form = self._differentiable[0]
            logits, slope = input_gradient(form, x, lambda table: table[:, -1], Shortcuts())
            rate = spread_of(logits[:, :-1]) / (logits[:, -1].abs().median() + 1e-12)
            self._rates.append(float(rate) if slope.nan_to_num(0, 0, 0).any() else None)
        return self._rates[0] if self._rates else None

    def replayed(self, purpose: Hashable, work: Work) -> Work:
        """`work` on this predictor as a CUDA graph, or the graph made for that `purpose` before."""
        if not (replays(self.x) and self._steady):
            return work
        self._recorded[purpose] = self._recorded.pop(purpose, Replayed(work))
        self._recorded = dict(list(self._recorded.items())[-_GRAPHS:])
        return self._recorded[purpose]

    @cached_property
    def _steady(self) -> bool:
        """Whether it answers alike twice. A graph would freeze what its own generator draws."""
        passes = [logits_of(self.predictor, self._sample).detach() for _ in range(3)]
        return not self.traits.random and all(agree(passes[0], each) for each in passes[1:])

    def side_by_side[T](self, runs: list[T], rows: int) -> list[list[T]]:
        """`runs` on so many `rows` each, in groups that fill a chunk. A few rows alone would
        spend their time in Python."""
        room = 1 if self.traits.coupled else chunk_rows(self.footprint, self.x.device)
        size = max(room // max(rows, 1), 1)
        return [runs[start : start + size] for start in range(0, len(runs), size)]

    def _chunks(self, x: Tensor) -> list[slice]:
        if self.traits.coupled:
            return [slice(None)]
        count = -(-len(x) // chunk_rows(self.footprint, x.device))
        size = -(-len(x) // count)
        return [slice(start, start + size) for start in range(0, len(x), size)]

    def logits(self, x: Tensor, exact: bool = False) -> Tensor:
        """One pass. `exact` keeps the model's own precision."""
        shortcuts = self.shortcuts.exact() if exact else self.shortcuts
        x = x.to(self.x.dtype)
        chunks = self._chunks(x)
        with torch.set_grad_enabled(self.uses_autograd), shortcuts.applied(x.device):
            parts = [logits_of(self.predictor, x[part]).detach() for part in chunks]
        return torch.cat(parts)

    def gradient(
        self, x: Tensor, rows: Tensor, loss: Loss, exact: bool = False, most: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The logits at `x`, and the gradient of the summed loss of its `rows`.

        A random predictor's is averaged over its draws, or the `most` that are allowed.
        """
        self.count(len(x), most)
        return self.slopes(x, rows, loss, exact, most)

    def count(self, inputs: int, most: int | None) -> None:
        self._report(self, inputs * min(self.draws, most or self.draws))

    def slopes(
        self, x: Tensor, rows: Tensor, loss: Loss, exact: bool, most: int | None
    ) -> tuple[Tensor, Tensor]:
        """`gradient`, without counting the work."""
        count = min(self.draws, most or self.draws)
        shortcuts = self.shortcuts.exact() if exact else self.shortcuts
        form, gradient, logits = self._differentiable[0], torch.zeros_like(x), []
        for part in self._chunks(x):
            batch, draws = x[part].to(self.x.dtype), []
            for _ in range(count):
                draw, slope = input_gradient(form, batch, _bound(loss, rows[part]), shortcuts)
                gradient[part] += slope.nan_to_num(0, 0, 0)
                draws.append(draw)
            logits.append(torch.stack(draws).mean(0))
        return torch.cat(logits), gradient


def _bound(loss: Loss, rows: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda logits: loss(logits, rows)


def _dead_share(predictor: Predictor, x: Tensor) -> float:
    """The share of `x` with a useless gradient; more than 1 if asking for one fails."""
    try:
        with seeded(Seed(0)):
            gradient = input_gradient(predictor, x, probe_loss, Shortcuts())[1].flatten(1)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return 2.0
    return float(((gradient == 0).all(1) | ~gradient.isfinite().all(1)).float().mean())
