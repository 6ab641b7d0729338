"""What a scale sets, and the paper's models and attacks that follow from it."""

from typing import Any, Self

from countermove.attacks import FPAM, JFPAM, PGD, PRESETS, Attack, Auto, Transfer
from countermove.defenses import DANN, TTT, OnlineTTT
from countermove.papers.adaptation.domains import Domain
from countermove.papers.adaptation.pieces import Evaluation, Keywords, Match, Model, Network, Play
from countermove.settings import Settings
from countermove.threat import Norm


class Varied(Settings):
    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Pair(Varied):
    """A source and a target domain, and a budget."""

    source: Domain
    target: Domain
    eps: float
    norm: Norm = "linf"
    inputs: int  # Of V
    trials: int = 3
    network: Network  # Of S, and so of DANN
    robust_network: Network  # Of AdvS and AdvT
    standard: Keywords  # Of `cm.train`
    adversarial: Keywords
    adversarial_l2: Keywords
    dann: DANN
    transfer_steps: int  # Of PGD
    adaptive_steps: int

    @property
    def title(self) -> str:
        same = self.source == self.target
        return self.target.title if same else f"{self.source.title} to {self.target.title}"

    @property
    def adv_s(self) -> Model:
        return self._hardened(self.source)

    @property
    def adv_t(self) -> Model:
        return self._hardened(self.target.model_copy(update={"severity": None}))

    def _hardened(self, domain: Domain) -> Model:
        recipe = self.adversarial if self.norm == "linf" else self.adversarial_l2
        training = recipe | {"eps": self.eps, "norm": self.norm}
        return Model(network=self.robust_network, domain=domain, training=training)

    @property
    def s(self) -> Model:
        return Model(network=self.network, domain=self.source, training=self.standard)

    def static(self, model: Model) -> Match:
        return Match(
            model=model, target=self.target, inputs=self.inputs, eps=self.eps, norm=self.norm
        )

    @property
    def adapted(self) -> Match:
        """DANN starts from random weights, so only the attacker has a use for those of S."""
        defended = {"defense": self.dann, "source": self.source, "trials": self.trials}
        return self.static(self.s).model_copy(update=defended)

    def pgd(self, model: Model) -> Play:
        return Play(match=self.static(model), attack=PGD(steps=self.transfer_steps))

    def transfer(self) -> Play:
        return self._from_adv_t(Transfer(steps=self.transfer_steps))

    def fpam(self, rounds: int) -> Play:
        return self._from_adv_t(FPAM(steps=self.adaptive_steps, rounds=rounds))

    def jfpam(self, rounds: int) -> Play:
        return self._from_adv_t(JFPAM(steps=self.adaptive_steps, rounds=rounds))

    def _from_adv_t(self, attack: Attack) -> Play:
        return Play(match=self.adapted, attack=attack, surrogate=self.adv_t)


class Oblivious(Varied):
    """Section 5, on CIFAR-10 to fog."""

    network: Network
    standard: Keywords
    adversarial: Keywords
    defenses: tuple[TTT | OnlineTTT, ...]
    inputs: int


class Setup(Varied):
    """All the experiments' settings at one scale. They share it, and so share their work."""

    pairs: tuple[Pair, ...]
    oblivious: Oblivious
    fpam_rounds: int
    jfpam_rounds: int
    minimax_inputs: int  # Of U, and as many fresh ones
    appendix_inputs: int  # Of V in Tables 5 and 6
    severities: tuple[int, ...] = (1, 2, 3, 4, 5)
    sizes: tuple[int, ...]  # Of V in Figure 1
    lengths: tuple[float, ...]  # Of DANN's shorter runs there, as shares of its steps
    levels: tuple[int, ...]  # Conjecture 1's budgets, of 255
    effort: Auto | None = None  # In place of the default attacks. Its figures are not results

    def pair(self, target: str) -> Pair:
        return next(pair for pair in self.pairs if pair.target.name == target)

    @property
    def default_attack(self) -> Auto:
        return self.effort or PRESETS["standard"]

    def evaluation(self, match: Match) -> Evaluation:
        return Evaluation(match=match, attacks=self.effort or "standard")
