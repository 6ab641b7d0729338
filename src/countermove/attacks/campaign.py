"""What the default attack has learnt about one batch: its candidates, the models that the defense
has answered with, and what kind of defense it is."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from statistics import fmean

import torch
from torch import Tensor

from countermove.attacks.sparring import Rehearsal
from countermove.attacks.surrogate import Surrogate
from countermove.attacks.view import View, far_apart
from countermove.errors import InputError
from countermove.runtime.effort import effort_of
from countermove.runtime.fast import Shortcuts, input_gradient, probe_loss
from countermove.runtime.predictor import logits_of
from countermove.runtime.statistics import LiveStatistics
from countermove.runtime.traits import Traits, agree, rounding

CHEAP = 60  # A run of the defense that costs no more gradient steps than this
_POOL = 24  # The newest models that are kept
_SECOND_LOOKS = 4  # At most, each time that a random defense's best candidate is in question


@dataclass(eq=False)
class Candidate:
    batch: Tensor
    tactic: str
    looks: list[float] = field(default_factory=list)  # The accuracy in each rehearsal
    won: list[Tensor] = field(default_factory=list)
    later: float = 0.0  # When poisoning a stream: the smoothed accuracy that it leaves afterwards

    @property
    def accuracy(self) -> float:
        return fmean(self.looks)

    @property
    def wins(self) -> Tensor:
        """The share of its rehearsals in which each row was won."""
        return torch.stack(self.won).float().mean(0)


class Campaign:
    def __init__(self, view: View, base: Surrogate) -> None:
        self.view, self.base, self.pool = view, base, [base]
        self.candidates: list[Candidate] = []
        self.random = self.abstains = False
        self.known: Surrogate | None = None  # A model that foretold the defense's last answer
        self._first: Rehearsal | None = None

    @cached_property
    def cost(self) -> float:
        """One run of the defense in gradient steps on F, or `inf` if that isn't cheap."""
        view, x = self.view, self.view.for_model(self.view.x)
        few = x if self.base.traits.coupled else x[:64]
        step = effort_of(lambda: input_gradient(view.model, few, probe_loss, Shortcuts()))
        if step.numbers == inf:
            return inf
        whole_step = step.numbers * len(x) / len(few)
        run = effort_of(lambda: view.defense.answer(x), CHEAP * whole_step)
        # Work outside torch goes uncounted. Only a gross mismatch lets the clock decide.
        unseen = run.seconds > max(0.5, 20 * step.seconds * run.numbers / step.numbers)
        return inf if unseen else max(run.numbers / whole_step, 1)

    @cached_property
    def coupled(self) -> bool:
        """Whether, on one seed, changing some of the attacker's rows changes others' answers."""
        view, first = self.view, self._first
        assert first is not None
        changed = view.owned.clone()
        if not view.poisoning:
            changed[: max(len(changed) // 2, 1)] = False
        if not changed.any():
            return False
        if self.base.traits.coupled and not view.poisoning:
            return True
        other = first.batch.clone()
        other[changed] = view.ball.sample(view.generator)[changed]
        logits = view.glance(other, fixed=0).logits
        return not agree(first.logits[~changed], logits[~changed], rounding(view.for_model(other)))

    @cached_property
    def carries(self) -> bool:
        """Whether the poison in this batch changes answers in a later one."""
        view, later = self.view, self.view.later
        if later is None:
            return False
        noisy = view.ball.sample(view.generator)
        return not view.sequel(view.x, 1).equal(view.sequel(noisy, 1))

    @property
    def weights(self) -> tuple[float, float]:
        """Of this batch and the later ones. Where those get poison too, only survivors count."""
        later = self.view.later
        if later is None or not self.carries:
            return 1.0, 0.0
        left = min(candidate.accuracy for candidate in self.candidates) if later.now else 1
        rest = later.safe + left * later.exposed
        return (later.now / (later.now + rest), rest / (later.now + rest))

    def value(self, candidate: Candidate) -> float:
        """The accuracy that it leaves, now and later."""
        now, later = self.weights
        return now * candidate.accuracy + later * candidate.later

    @property
    def lowest(self) -> float:
        return min(map(self.value, self.candidates), default=1.0)

    @property
    def unattacked(self) -> float:
        """F's accuracy on the clean batch, from which the first tactic's gain is counted."""
        goal = self.view.goal
        return 0.0 if self.view.poisoning else goal.left(goal.margin(self.base.logits(self.view.x)))

    @property
    def won(self) -> bool:
        return not self.lowest

    @property
    def over(self) -> bool:
        attacked = any(not each.batch.equal(self.view.x) for each in self.candidates)
        return (self.won and self._sure) or (attacked and self.view.out_of_time())

    @property
    def _sure(self) -> bool:
        """Whether the best is unlikely to be luck. Against a random state, that takes a round on
        the models that our own states gave."""
        fewest = 2 if self.view.defense.histories > 1 else 1
        return not self.random or (len(self.best.looks) > 1 and len(self.candidates) >= fewest)

    @property
    def has_no_poison_path(self) -> bool:
        """Whether no gradient showed the poison a way, and no guess has paid."""
        if not self.view.poisoning or self.over or self.pool[-1].traits.coupled:
            return False
        return self.lowest > self.value(self.candidates[0]) - 0.05

    def findings(self) -> dict[str, bool]:
        """What the probes showed. One that no tactic has needed is left out if all is over."""
        found = {"random": self.random, "stateful": self.view.defense.remembers}
        if "coupled" in vars(self) or not self.over:
            found["coupled"] = self.coupled
        return found

    @property
    def best(self) -> Candidate:
        return min(reversed(self.candidates), key=self.value)

    @property
    def standing(self) -> Tensor:
        return (self.best.wins < 0.9) & self.view.goal.counted

    def enter(self, batch: Tensor, tactic: str) -> Candidate:
        """Rehearse a new candidate, and learn from the defense's answer."""
        view, candidate = self.view, Candidate(batch, tactic)
        self.candidates.append(candidate)
        rehearsals = [self._look(candidate)]
        if self._first is None:
            self._first = first = rehearsals[0]
            self.abstains = first.logits.shape[1] > view.goal.classes
            # A defense that picks one of a few models may well pick the same one twice.
            looks = max(min(self._shared_seeds, 6), 2, view.defense.histories)
            rehearsals += self._more_looks(candidate, looks)
            self.random = not all(agree(first.logits, each.logits, 1e-2) for each in rehearsals)
        if self.random and self._shared_seeds:
            self._more_looks(candidate, self._shared_seeds)
            # The models that judge the candidates must not be among those attacked.
            rehearsals = [view.glance(batch) for _ in range(self._shared_seeds // 3)]
        self._learn_from(rehearsals if self.random else rehearsals[:1])
        if view.later is not None and self.carries:
            # One dose moves the weights too little to tell a lasting push from a passing one.
            doses = max(min(view.later.doses, int(CHEAP / 2 / self.cost)), 1)
            candidate.later = 1 - float(view.later.goal.harm(view.sequel(batch, doses)))
        view.curve.append(candidate.accuracy)
        return candidate

    def settle(self) -> None:
        """Where one look at each candidate is all it can afford, see that the best wasn't luck."""
        for _ in range(_SECOND_LOOKS if self.random and not self._shared_seeds else 0):
            best = self.best
            if len(best.looks) >= 2 + far_apart(best.looks, len(best.batch)):
                return
            self._learn_from(self._more_looks(best, len(best.looks) + 1))

    @cached_property
    def whole(self) -> Surrogate | None:
        """The defense and its prediction as one function, if a gradient through that fits."""
        # Momentum averages over any randomness, at one run a step.
        traits = Traits(random=False, coupled=self.coupled, abstains=self.abstains)
        try:
            return self.view.surrogate(self.view.defense.answer, self.best.batch, traits)
        except InputError:
            return None

    @property
    def _shared_seeds(self) -> int:
        """How many seeds every candidate can be judged on, so that they share their luck."""
        affordable = min(int(CHEAP / self.cost), 12)
        return affordable if affordable >= 4 else 0

    def _look(self, candidate: Candidate) -> Rehearsal:
        fixed = candidate is self.candidates[0] or (self.random and self._shared_seeds)
        rehearsal = self.view.glance(candidate.batch, len(candidate.looks) if fixed else None)
        candidate.looks.append(rehearsal.accuracy)
        candidate.won.append(rehearsal.margin > 0)
        return rehearsal

    def _more_looks(self, candidate: Candidate, total: int) -> list[Rehearsal]:
        more = range(total - len(candidate.looks))
        return [self._look(candidate) for _ in more if not self.view.out_of_time()]

    def _learn_from(self, rehearsals: list[Rehearsal]) -> None:
        view = self.view
        self.known = None if self.random else _foreteller(view, self.pool[-1], rehearsals[0])
        if self.known is None and not self.over:
            self.pool = [*self.pool, *map(view.adapted, rehearsals)][-_POOL:]
            self.known = self.whole if self._is_one_model() else None
        if self.known is not None:
            self.pool = [self.known]  # It is the defense, and needs no company

    def _is_one_model(self) -> bool:
        """Whether the whole defense is best attacked as a static model, as a purifier is."""
        if self.random or self.view.poisoning or self.cost > CHEAP or len(self.view.x) == 1:
            return False
        answer = self.pool[-1]
        return answer.traits.coupled and not self.coupled and (self.cost <= 4 or answer.masked)


def _foreteller(view: View, model: Surrogate, rehearsal: Rehearsal) -> Surrogate | None:
    """`model`, as it is or reading batch statistics, if it gives the rehearsal's logits."""
    batch, classes = rehearsal.batch, view.goal.classes
    own, given = model.logits(batch, exact=True), rehearsal.logits
    if own.shape != given.shape:
        return None
    same_rejections = own[:, classes:].sign().equal(given[:, classes:].sign())
    if same_rejections and agree(own[:, :classes], given[:, :classes], 1e-3):
        return model
    if not model.traits.coupled and not model.traits.abstains:
        live = LiveStatistics(model.predictor)
        with torch.set_grad_enabled(model.uses_autograd):
            logits = logits_of(live, view.for_model(batch)).detach()
        if agree(logits, rehearsal.logits, 1e-2):
            return view.surrogate(live, batch, None)
    return None
