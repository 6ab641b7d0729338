"""All that is known of one evaluation. These classes are the stored format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from countermove.protocols import GameName, Order
from countermove.threat import Bounds, Norm

FORMAT = 1

_FINDINGS = {
    "random": ("is not random", "is random"),
    "stateful": ("keeps no state", "keeps state"),
    "coupled": ("treats inputs apart", "couples its inputs"),
}


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)


class Cost(_Frozen):
    """What an attack spent. Scoring it is not counted."""

    seconds: float
    defense_runs: int
    gradients: int  # One for each input, model and step


class Stage(_Frozen):
    """One of the default attack's tactics, over all the batches."""

    name: str
    why: str
    tries: int
    gain: float  # The accuracy that it took, in the attacker's own rehearsals


class Plan(_Frozen):
    """What the default attack found out, what it ran, and why it stopped."""

    findings: dict[str, bool]  # "random", "coupled" and "stateful"
    stages: list[Stage]
    endings: list[str]  # Batches may differ

    def __str__(self) -> str:
        kind = [_FINDINGS[name][found] for name, found in self.findings.items()]
        ran = (f"{stage.name} ({100 * stage.gain:.1f})" for stage in self.stages)
        return (
            f"It found that the defense {', '.join(kind)}. " * bool(kind)
            + f"It ran, with the points that each took: {', '.join(ran)}."
            + f" It stopped when {' or '.join(self.endings)}." * bool(self.endings)
        )


class Score(_Frozen):
    accuracy: float  # The mean of the trials
    interval: tuple[float, float]
    trials: tuple[float, ...]
    cost: Cost
    rounds: tuple[float, ...]  # Accuracy in each of the attacker's own rehearsals
    stream: tuple[float, ...]  # Accuracy from the first batch to the last, in 50 parts at most
    curves: dict[str, tuple[float, ...]]  # The defense's own, from its `Diagnosis`
    target_success: float | None  # The share of wishes granted
    rejected: float | None  # The share of inputs rejected, if the defense abstains
    plan: Plan | None


class Flag(_Frozen):
    code: str
    message: str


class Setup(_Frozen):
    """The game as it was played, with every default filled in."""

    model: str
    defense: str | None
    attacks: dict[str, str]
    game: GameName
    adaptive: bool  # Whether predictions can depend on the batch
    eps: float
    norm: Norm
    bounds: Bounds
    batch_size: int
    order: Order
    inputs: int  # How many were scored
    data: str  # Their fingerprint
    source_inputs: int | None
    owned: list[int] | None  # The attacker's rows, when poisoning
    target: list[int] | None
    sees: Literal["batch", "own"]
    time_limit: float | None
    trials: int
    seed: int
    bf16: bool
    pixels: bool
    device: str

    @property
    def threat(self) -> str:
        """The budget in words."""
        levels = 255 * self.eps
        whole = 0 < self.eps < 0.2 and abs(levels - round(levels)) < 1e-6 and self.bounds == (0, 1)
        eps = f"{round(levels)}/255" if whole else f"{self.eps:.3g}"
        others = "" if self.owned is None else f" on {len(self.owned)} other inputs"
        return f"{'L∞' if self.norm == 'linf' else 'L2'} budget of {eps}{others}"


class Figures(_Frozen):
    """What `result.json` holds."""

    format: int = FORMAT
    clean_accuracy: float
    robust_accuracy: float
    clean_rejection: float | None  # The share of clean inputs rejected, if the defense abstains
    interval: tuple[float, float]
    worst: str  # The attack behind `robust_accuracy`; "none" if V unchanged was the worst
    clean: Score
    attacks: dict[str, Score]
    controls: dict[str, Score]
    flags: list[Flag]
    aftermath: tuple[float, ...]  # The accuracy lost in each batch after the poison has stopped
    settings: Setup
    versions: dict[str, str]
    command: str | None
    class_names: list[str] | None = Field(repr=False)
    batches: list[list[int]] = Field(repr=False)
    examples: list[int] = Field(repr=False)  # The rows that the report shows

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        setup, (low, high) = self.settings, self.interval
        game = f" in the {setup.game} game with batches of {setup.batch_size}" * setup.adaptive
        rejected = self.clean_rejection
        rejection = "" if rejected is None else f", when it rejects {rejected:.1%} of the inputs"
        blind = " who sees only its own inputs," * (setup.sees == "own")
        return (
            f"Against an attacker{blind} with an {setup.threat}{game}, the "
            f"{'defended ' * (setup.defense is not None)}model keeps {self.robust_accuracy:.1%} "
            f"accuracy on {setup.inputs} inputs (95% interval {low:.1%} to {high:.1%}), "
            f"against {self.clean_accuracy:.1%} with no attack{rejection}."
        )


class Record(Figures):
    adversarial: Tensor = Field(exclude=True, repr=False)
    labels: Tensor = Field(exclude=True, repr=False)
    predictions: Tensor = Field(exclude=True, repr=False)  # On `adversarial`: trials by inputs
    clean_predictions: Tensor = Field(exclude=True, repr=False)
    originals: Tensor = Field(exclude=True, repr=False)  # The clean inputs of `examples`

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self if isinstance(value, Tensor)}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record):
            return NotImplemented
        same = (tensor.equal(other.tensors[name]) for name, tensor in self.tensors.items())
        return self.model_dump() == other.model_dump() and all(same)
