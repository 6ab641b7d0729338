"""What the attacker wants, as losses. Each takes logits and their rows' numbers in the batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def pick(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def without(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf)


@dataclass(frozen=True)
class Goal:
    label: Tensor  # The class to leave, or where `wished` the class to reach
    wished: Tensor
    counted: Tensor  # The rows whose predictions matter

    @classmethod
    def of(cls, y: Tensor, owned: Tensor, scored: Tensor, target: Tensor) -> "Goal":
        wished = target >= 0
        aimed_poison = bool((wished & scored & ~owned).any())
        counted = scored & wished if aimed_poison else scored
        return cls(torch.where(wished, target, y), wished, counted)

    def __getitem__(self, rows: Tensor) -> "Goal":
        return Goal(self.label[rows], self.wished[rows], self.counted[rows])

    def margin(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Positive where the attacker has its way."""
        label = self.label[rows]
        lead = without(logits, label).amax(1) - pick(logits, label)
        return torch.where(self.wished[rows], -lead, lead).nan_to_num(torch.inf)

    def left(self, logits: Tensor) -> float:
        """The share of the goal not reached. Without wishes, this is the accuracy."""
        return float((self.margin(logits) <= 0)[self.counted].float().mean())

    def log_odds(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The log-odds that the attacker has its way.

        Cross-entropy is the softplus of this, so for one input on one model the two have the same
        gradient direction and rank points alike. This one can't round to zero on a confident model.
        """
        label = self.label[rows]
        odds = without(logits, label).logsumexp(1) - pick(logits, label)
        return torch.where(self.wished[rows], -odds, odds)

    def cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        odds = self.log_odds(logits, rows)  # Through these, a small loss keeps its digits
        return torch.where(self.wished[rows], F.logsigmoid(odds), F.softplus(odds))

    def rivals(self, logits: Tensor, count: int) -> list[Tensor]:
        """For each row, its likeliest wrong class, then the next, up to `count` of them."""
        count = min(count, logits.shape[1] - 1)
        return list(without(logits, self.label).topk(count, 1).indices.unbind(1))

    def towards(self, rival: Tensor) -> Loss:
        """The lead of each row's `rival` class over its label. A wish overrides the rival."""

        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            lead = pick(logits, rival[rows]) - pick(logits, self.label[rows])
            return torch.where(self.wished[rows], self.margin(logits, rows), lead)

        return loss


def saturating(loss: Loss) -> Loss:
    """`loss`, levelling off once it is positive.

    Where a batch's inputs are coupled they share one gradient, and rows that are already won
    should leave it to the rest.
    """

    def levelled(logits: Tensor, rows: Tensor) -> Tensor:
        scale = 0.3 * logits.detach().std(1).mean() + 1e-12
        return F.logsigmoid(loss(logits, rows) / scale)

    return levelled
