"""The fixed point alternating method: Algorithm 1 of "Test-time adaptation and adversarial
robustness". Each round is projected around the original V, or the budget would grow."""

from typing import ClassVar

from pydantic import NonNegativeInt
from torch import Tensor

from countermove.attacks.base import Work
from countermove.attacks.pgd import PGDBased
from countermove.attacks.view import View


class FPAM(PGDBased):
    """Attack the newest adapted model, adapt again, and return the last round."""

    method: ClassVar[str] = "fpam"

    rounds: NonNegativeInt = 6  # The paper's k

    def work(self, static: bool, classes: int) -> tuple[Work, Work]:
        return (Work((self.rounds + 1) * self.steps, self.rounds),) * 2

    def __call__(self, view: View) -> Tensor:
        batch = self.against(view, view.base(self.surrogate))
        for _ in view.in_time(range(self.rounds), "rounds"):
            batch = self.against(view, view.adapted(view.rehearse(batch)))
        return batch
