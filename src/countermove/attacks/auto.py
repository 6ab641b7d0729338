"""The default attack. It has no paper to be faithful to, only to be as strong as we can make it."""

from typing import ClassVar

from torch import Tensor

from countermove.attacks.apgd import APGD
from countermove.attacks.base import Attack, Work
from countermove.attacks.campaign import Campaign
from countermove.attacks.siege import Siege
from countermove.attacks.static import Effort, against_model
from countermove.attacks.tactics import tactics_for
from countermove.attacks.view import View


class Auto(Effort, Attack):
    """Against a defense it takes each tactic that suits in turn, and keeps to one while it gains.
    It comes back to one after another has gained, and stops when none does."""

    method: ClassVar[str] = "auto"

    @property
    def histories(self) -> int:
        return max(self.rounds // 5, 4)

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        least, most = APGD(steps=self.steps, targets=self.targets).work(static, classes)
        if static:
            full = most.steps * min(0.1 + 3 * self.tranche, 1)
            return least, Work(full + (4 * self.steps + self.queries) / 16)
        steps = (self.rounds + 6) * self.steps + 2 * most.steps
        return Work(self.steps, 2), Work(steps, self.rounds + 8)

    def __call__(self, view: View) -> Tensor:
        if view.static and self.surrogate is None:
            return against_model(Siege(view, view.base(), stop_early=True), self)
        campaign = Campaign(view, view.base(self.surrogate))
        tactics = tactics_for(campaign, self)
        while sum(tactic.press() for tactic in tactics):
            pass
        view.log.findings |= campaign.findings()
        if campaign.has_no_poison_path:
            view.log.flags.add("no-poison-path")
        if campaign.won:
            view.log.endings.add("nothing was left")
        elif not view.out_of_time():
            cut_short = any(tactic.cut_short for tactic in tactics)
            view.log.endings.add("its rounds were used up" if cut_short else "none was gaining")
            view.log.flags |= {"still-gaining"} if cut_short else set()
        return campaign.best.batch
