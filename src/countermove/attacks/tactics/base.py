"""One of the default attack's ways to a better batch, and when to give up on it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from countermove.attacks.campaign import Campaign, Candidate
from countermove.attacks.static import Effort
from countermove.attacks.view import GAIN, View
from countermove.progress import track


@dataclass
class Tactic(ABC):
    name: ClassVar[str]

    campaign: Campaign
    effort: Effort
    tries: int = 0
    left_at: float = float("inf")  # The best value when its last turn ended
    cut_short: bool = False  # It ran out of tries while it was gaining
    _made: list[Candidate] = field(default_factory=list)

    @property
    def view(self) -> View:
        return self.campaign.view

    @property
    def patience(self) -> int:
        """The tries without a gain that end its turn."""
        return 1

    @property
    def most(self) -> int:
        """Its tries in all."""
        return max(self.effort.rounds // 10, 1)

    def steps_costing(self, each: float) -> int:
        """Fewer steps where `each` costs many ordinary ones."""
        steps = self.effort.steps
        return min(max(int(3 * steps / each), 10), steps)

    @abstractmethod
    def why(self) -> str | None:
        """Why it is worth a try, if it is."""

    @abstractmethod
    def propose(self) -> Tensor | None:
        """A new candidate, if it finds one."""

    def has_news(self) -> bool:
        """Whether it has a better batch to start from than last time."""
        return self.campaign.lowest < self.left_at - GAIN

    def press(self) -> int:
        """Take a turn, if there is reason to. Returns the number of tries."""
        campaign, before, self._made = self.campaign, self.tries, []
        if self.tries >= self.most or campaign.over or not self.has_news():
            return 0
        if (why := self.why()) is None:
            return 0
        lowest = campaign.lowest if campaign.candidates else campaign.unattacked
        for _ in track(range(self.most - self.tries), f"{self.name} rounds"):
            if campaign.over:
                break
            self.tries += 1
            if (batch := self.propose()) is None:
                break
            self._made.append(campaign.enter(batch, self.name))
            if not self._gaining() or self.tries == self.most or not campaign.lowest:
                campaign.settle()
                if not self._gaining():
                    break
        self.left_at = campaign.lowest
        self.view.log.note_stage(self.name, why, self.tries - before, max(lowest - self.left_at, 0))
        return self.tries - before

    def _gaining(self) -> bool:
        """Whether its last few candidates beat all those before."""
        campaign, recent = self.campaign, self._made[-self.patience :]
        earlier = [campaign.value(each) for each in campaign.candidates if each not in recent]
        gaining = min(map(campaign.value, recent)) < min(earlier, default=2) - GAIN
        self.cut_short = gaining and self.tries == self.most and self.most == self.effort.rounds
        return gaining or len(self._made) < self.patience
