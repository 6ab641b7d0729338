"""All that is known of one evaluation. These classes are the stored format."""

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from countermove.protocols import GameName, Order
from countermove.threat import Bounds, Norm

FORMAT = 1


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)


class Cost(_Frozen):
    """What an attack spent. Scoring it is not counted."""

    seconds: float
    defense_runs: int
    gradients: int  # One for each input, model and step


class Score(_Frozen):
    accuracy: float  # The mean of the trials
    interval: tuple[float, float]
    trials: tuple[float, ...]
    cost: Cost
    rounds: tuple[float, ...]  # Accuracy in each of the attacker's own rehearsals
    stream: tuple[float, ...]  # Accuracy from the first batch to the last, in 50 parts at most
    curves: dict[str, tuple[float, ...]]  # The defense's own, from its `Diagnosis`
    target_success: float | None  # The share of wishes granted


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


class Record(_Frozen):
    format: int = FORMAT
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]
    worst: str  # The attack behind `robust_accuracy`; "none" if V unchanged was the worst
    clean: Score
    attacks: dict[str, Score]
    controls: dict[str, Score]
    flags: list[Flag]
    settings: Setup
    versions: dict[str, str]
    command: str | None
    class_names: list[str] | None = Field(repr=False)
    batches: list[list[int]] = Field(repr=False)
    examples: list[int] = Field(repr=False)  # The rows that the report shows

    adversarial: Tensor = Field(exclude=True, repr=False)
    labels: Tensor = Field(exclude=True, repr=False)
    predictions: Tensor = Field(exclude=True, repr=False)  # On `adversarial`: trials by inputs
    clean_predictions: Tensor = Field(exclude=True, repr=False)
    originals: Tensor = Field(exclude=True, repr=False)  # The clean inputs of `examples`

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self if isinstance(value, Tensor)}

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        setup, (low, high) = self.settings, self.interval
        game = f" in the {setup.game} game with batches of {setup.batch_size}" * setup.adaptive
        return (
            f"Against an attacker with an {setup.threat}{game}, the "
            f"{'defended ' * (setup.defense is not None)}model keeps {self.robust_accuracy:.1%} "
            f"accuracy on {setup.inputs} inputs (95% interval {low:.1%} to {high:.1%}), "
            f"against {self.clean_accuracy:.1%} with no attack."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record):
            return NotImplemented
        same = (tensor.equal(other.tensors[name]) for name, tensor in self.tensors.items())
        return self.model_dump() == other.model_dump() and all(same)
