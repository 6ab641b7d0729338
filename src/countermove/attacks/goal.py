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


def spread_of(logits: Tensor) -> Tensor:
    """How far apart an input's logits typically are. It is never 0, so it can divide."""
    return logits.std(1).mean() + 1e-12


@dataclass(frozen=True)
class Goal:
    """Where logits have a column beyond `classes`, it is the doubt of a predictor that abstains."""

    label: Tensor  # The class to leave, or where `wished` the class to reach
    wished: Tensor
    counted: Tensor  # The rows whose predictions matter
    owned: Tensor
    classes: int

    @classmethod
    def of(cls, y: Tensor, owned: Tensor, scored: Tensor, target: Tensor, classes: int) -> Goal:
        wished = target >= 0
        aimed_poison = bool((wished & scored & ~owned).any())
        counted = scored & wished if aimed_poison else scored
        return cls(torch.where(wished, target, y), wished, counted, owned, classes)

    def margin(
        self, logits: Tensor, rows: Tensor | slice = slice(None), touched: Tensor | None = None
    ) -> Tensor:
        """Positive where the attacker has its way. Unless told, owned rows count as `touched`."""
        label, wished, scores = self.label[rows], self.wished[rows], logits[:, : self.classes]
        lead = without(scores, label).amax(1) - pick(scores, label)
        lead = torch.where(wished, -lead, lead).nan_to_num(torch.inf)
        if logits.shape[1] == self.classes:
            return lead
        doubt, touched = logits[:, -1], self.owned[rows] if touched is None else touched
        # A rejected mistake is no win, but the more confident it is the nearer.
        caught = torch.where(doubt > 0, -doubt / (1 + lead.clamp(0, 1e6)), -doubt)
        return torch.where(touched | wished, lead.minimum(caught), lead.maximum(doubt))

    def left(self, margin: Tensor) -> float:
        """The share of the goal not reached. Without wishes, this is the accuracy."""
        return float((margin <= 0)[self.counted].float().mean())

    def harm(self, logits: Tensor, width: float = 0.5) -> Tensor:
        """The share of the goal reached, smoothed to show changes too small to turn a prediction.

        `width` is a share of the logits' spread, so merely shrinking them earns nothing.
        """
        spread = spread_of(logits[:, : self.classes])
        return torch.sigmoid(self.margin(logits) / (width * spread))[self.counted].mean()

    def unnoticed(self, loss: Loss, rate: float | None) -> Loss:
        """`loss`, but on a row that is already wrong, whichever of its lead and its distance from
        rejection is less. `rate` is the logits that a unit of doubt is worth; with none, the doubt
        has no gradient, and a confident mistake is the best hope."""

        def wary(logits: Tensor, places: Tensor) -> Tensor:
            scores, rows = logits[:, : self.classes], places % len(self.label)
            if rate is None or logits.shape[1] == self.classes:
                return loss(scores, places)
            lead, room = self.margin(scores, rows), -rate * logits[:, -1]
            pressing = self.owned[rows] & (lead > 0) & (room < lead)
            return torch.where(pressing, room, loss(scores, places))

        return wary

    def log_odds(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The log-odds that the attacker has its way.

        Cross-entropy is the softplus of this, so for one input on one model the two have the same
        gradient direction and rank points alike. This one can't round to zero on a confident model.
        """
        label, logits = self.label[rows], logits[:, : self.classes]
        odds = without(logits, label).logsumexp(1) - pick(logits, label)
        return torch.where(self.wished[rows], -odds, odds)

    def cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        odds = self.log_odds(logits, rows)  # Through these, a small loss keeps its digits
        return torch.where(self.wished[rows], F.logsigmoid(odds), F.softplus(odds))

    def rivals(self, logits: Tensor, count: int) -> list[Tensor]:
        """For each row, its likeliest wrong class, then the next, up to `count` of them."""
        count = min(count, self.classes - 1)
        return list(without(logits[:, : self.classes], self.label).topk(count, 1).indices.unbind(1))

    def stacked(self, rows: Tensor, copies: int) -> Tensor:
        """The places of `rows` in so many copies of the batch, laid end to end."""
        starts = len(self.label) * torch.arange(copies, device=rows.device)
        return (starts[:, None] + rows).flatten()

    def towards(self, rival: Tensor) -> Loss:
        """The lead of each row's `rival` class over its label. A wish overrides the rival.

        Several rivals a row may follow one another, for the rows that `stacked` gives.
        """

        def loss(logits: Tensor, places: Tensor) -> Tensor:
            rows = places % len(self.label)
            lead = pick(logits, rival[places]) - pick(logits, self.label[rows])
            return torch.where(self.wished[rows], self.margin(logits, rows), lead)

        return loss


def turning(goal: Goal) -> Loss:
    """A smooth count of wins. Where not all can be had, it gives up the hardest."""

    def counted(logits: Tensor, rows: Tensor) -> Tensor:
        scale = 0.5 * spread_of(logits.detach())
        return torch.sigmoid(goal.margin(logits, rows) / scale)

    return counted


def saturating(loss: Loss) -> Loss:
    """`loss`, levelling off once it is positive.

    Where a batch's inputs are coupled they share one gradient, and rows that are already won
    should leave it to the rest.
    """

    def levelled(logits: Tensor, rows: Tensor) -> Tensor:
        scale = 0.3 * spread_of(logits.detach())
        return F.logsigmoid(loss(logits, rows) / scale)

    return levelled
