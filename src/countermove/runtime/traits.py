"""What kind of predictor is this? Quick probes, since nothing that it declares is trusted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from countermove.runtime.predictor import Abstention, Predictor, as_table
from countermove.runtime.seeds import Seed, seeded

_FEW = 8


@dataclass(frozen=True)
class Traits:
    random: bool  # The same batch gives different outputs
    coupled: bool  # An input's output depends on the rest of its batch, or on its place there
    abstains: bool = False

    @property
    def static(self) -> bool:
        """Whether each input has one answer, so that rows may be dropped and spliced."""
        return not (self.random or self.coupled)


def agree(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    """Whether two sets of logits differ by no more than `tolerance` of their size."""
    first, second = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)
    return bool((first - second).abs().max() <= tolerance * first.abs().max())


def rounding(x: Tensor) -> float:
    """The relative change in logits that another batch size can cause by rounding alone."""
    # By default CUDA convolves float32 with the 10 bits of a half.
    return max(5e-3 if x.is_cuda else 1e-4, 4 * torch.finfo(x.dtype).eps)


def traits_of(predictor: Predictor, x: Tensor) -> Traits:
    """Probe `predictor` on the batch `x`."""

    abstains = False

    def run(batch: Tensor, seed: int = 0) -> Tensor:
        nonlocal abstains
        with seeded(Seed(seed)):
            output = predictor(batch.clone())
        table, abstains = as_table(output, batch).detach(), isinstance(output, Abstention)
        # A rule may be as touchy as PGD, so only its verdict is compared.
        return torch.cat([table[:, :-1], table[:, -1:].sign()], 1) if abstains else table

    whole, tolerance = run(x), rounding(x)
    few = max(min(_FEW, len(x) // 2), 1)
    try:
        if all(agree(whole[-few:], run(x[-few:], seed), tolerance) for seed in range(1, 7)):
            return Traits(random=False, coupled=False, abstains=abstains)
        splits = True
    except Exception:  # A predictor may be made for this batch alone
        splits = False
    if all(agree(whole, run(x, seed), tolerance) for seed in (1, 2)):
        return Traits(random=False, coupled=True, abstains=abstains)
    # Under one seed the noise repeats, so a change can only come from the other rows.
    others = torch.cat([x[:few], x[:1].expand_as(x[few:])])
    alone = splits and agree(whole[:few], run(others)[:few], tolerance)
    return Traits(random=True, coupled=not alone, abstains=abstains)


@dataclass(frozen=True)
class Footprint:
    """The bytes that a backward pass keeps for each input."""

    largest: int  # In its largest single tensor
    total: int


def footprint_of(predictor: Predictor, x: Tensor) -> Footprint:
    """Measure on two and on four copies of an input: the difference leaves the weights out."""

    def kept(rows: int) -> list[int]:
        sizes: list[int] = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.nbytes)
            return tensor.detach()

        batch = x[torch.arange(rows) % len(x)].requires_grad_()
        with seeded(Seed(0)), torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
            predictor(batch.clone())
        return sizes

    try:
        growth = [(more - less) // 2 for less, more in zip(kept(2), kept(4), strict=False)]
    except Exception:  # It takes no other batch, or allows no gradient
        growth = []
    growth.append(x[0].nbytes)
    return Footprint(max(growth), sum(growth))
