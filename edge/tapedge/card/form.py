"""The model card: all that turns a classifier's scores into verdicts, and what those verdicts promise."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tapedge.arrays import Array
from tapedge.card.stored import Matrix, Part, Stored
from tapedge.taps.tap import Framing, Scaling
from tapedge.taps.tapset import MAX_CLASSES, MAX_NAME

MISS_RATE = 0.05
UNBOUNDED = 1e30

Outputs = Literal["logits", "probabilities"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=r"^\P{Cc}*$")]
Positive = Annotated[float, Field(gt=1e-12, lt=1e12)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]


class Equipment(Part):
    """What taps were made and recorded with; None where it is not known."""

    microphone: str | None = None
    gain: float | None = None
    pulse_ms: float | None = None

    def differences(self, other: "Equipment") -> list[str]:
        """Each setting that both know and that `other` has changed."""
        return [
            f"{name} {now}, not {then}"
            for (name, then), (_, now) in zip(self, other, strict=True)
            if None not in (then, now) and then != now
        ]


class Probe(Part):
    """An output learnt from examples: a vector of `features`, less `mean`, times `weights`, then pooled.

    weights: (features, m), or (features,) to scale each. pooling: the length of the result, which makes a
    Mahalanobis distance; the length of its positive part; or its largest value.
    """

    features: Name
    mean: Matrix
    weights: Matrix
    pooling: Literal["length", "excess", "largest"] = "length"

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.mean.ndim != 1 or self.weights.ndim > 2 or self.weights.shape[:1] != self.mean.shape:
            raise ValueError("expected a mean of (n,) and weights of (n,) or (n, m)")
        if not self.weights.size:
            raise ValueError("expected at least one weight")
        return self


class Check(Part):
    """An example whose `output` is not between `low` and `high` gets the verdict `effect`, for `reason`.

    green_only: it withholds green but not red, since a defect may well be dull or rattle.
    label: it applies only where this is the top class.
    """

    output: str
    low: float = -UNBOUNDED
    high: float = UNBOUNDED
    effect: Literal["retap", "unsure"] = "retap"
    reason: str
    green_only: bool = False
    label: Name | None = None


class Thresholds(Part):
    """Limits on the score: the log-odds of sound against defect, after dividing the logits by `temperature`.

    green: for the mean score of one tap, two taps and so on; the last also serves for more.
    allowance: how far int8 may raise a defect's score. `green` includes it.
    proven: the bound on the miss rate holds, so that green is `pass` and not `match`.
    """

    temperature: Positive = 1.0
    green: Annotated[tuple[float, ...], Field(min_length=1)]
    red: float
    allowance: float = 0.0
    proven: bool = False


class HeldOut(Part):
    """How labelled examples fared that the model was not fitted to. Each array has an entry an example.

    flaws: a defect's flaw, numbered from 1, or 0 for a sound example. spots, folds: numbered from 0.
    may_pass, may_fail: the checks and the top class left green, or red, open.
    specimens: how many the flaws came from; None where the data names none.
    doubt: why these scores may flatter, if they may. They then earn no `pass`.
    one_flaw_each: no defect class has a second flaw, held out or not.
    """

    scores: Matrix
    flaws: Matrix
    spots: Matrix
    folds: Matrix
    may_pass: Matrix
    may_fail: Matrix
    classes: tuple[Name, ...]
    specimens: Count | None = None
    doubt: str = ""
    one_flaw_each: bool = False

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        arrays = self.scores, self.flaws, self.spots, self.folds, self.may_pass, self.may_fail
        kinds, shapes = "".join(each.dtype.kind for each in arrays), {each.shape for each in arrays}
        if kinds != "fuuubb" or shapes != {(self.scores.size,)} or not self.scores.size:
            raise ValueError("expected a score, three numbers and two flags for each example")
        return self


class OperatingPoint(Part):
    """What a miss rate gives: the shares of a flaw's examples and of sound ones that turn green."""

    miss_rate: Share
    defects_green: Share
    sound_green: Share | None
    proven: bool


class Promise(Part):
    """What the held-out flaws show.

    detection: the share of a flaw's examples that do not turn green, averaged over flaws.
    least_detection: its 95 % lower bound. lacking: what a `pass` still needs; empty if nothing.
    """

    flaws: Count
    specimens: Count | None
    classes: tuple[Name, ...]
    detection: Share
    least_detection: Share
    lacking: str
    table: tuple[OperatingPoint, ...]


class Measured(Part):
    """Rates on labelled examples, as `tapedge evaluate` defines them; `validation` says which examples."""

    validation: str
    count: int
    accuracy: Share
    balanced_accuracy: Share
    false_pass_rate: Share | None = None
    false_call_rate: Share | None = None
    undecided_rate: Share = 1.0
    sound_pass_rate: Share | None = None


class Card(Stored):
    """A draft names the classes, the input and the miss rate; `fit_card` fills in the rest.

    scaling, level: see `scale_windows`. recipe: whatever else the model's kind needs to make its input.
    miss_rate: the share of a new flaw's examples that may turn green.
    measures: which version of the tap measures the probes and the checks were fitted to.
    probes: outputs beside those measures, by name. checks: in the order in which they are tried.
    """

    kind: Literal["taps", "images", "reference"] = "taps"
    classes: Annotated[tuple[Name, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    sound: tuple[Name, ...] = ()
    framing: Framing = Framing()
    scaling: Scaling = "none"
    level: Positive = 1.0
    outputs: Outputs = "logits"
    origin: str = ""
    simulated: bool = False
    equipment: Equipment = Field(default_factory=Equipment)
    recipe: dict[str, Any] = Field(default_factory=dict)
    miss_rate: Annotated[float, Field(gt=0, le=0.5)] = MISS_RATE
    measures: Literal[1, 2] = 2
    probes: dict[str, Probe] = Field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    thresholds: Thresholds | None = None
    held_out: HeldOut | None = None
    promise: Promise | None = None
    measured: Measured | None = None
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if len(set(self.classes)) < len(self.classes) or not set(self.sound) < set(self.classes):
            raise ValueError(
                "expected distinct classes, with the sound ones among them and one defect or more"
            )
        return self

    @property
    def is_sound(self) -> Array:
        """(classes,)"""
        return np.array([name in self.sound for name in self.classes])

    @property
    def sound_numbers(self) -> list[int]:
        return [self.classes.index(name) for name in self.sound]

    @property
    def examples(self) -> str:
        return "images" if self.kind == "images" else "taps"

    def describe(self) -> list[tuple[str, str]]:
        """(name, text) lines for people."""
        from tapedge.card.words import describe

        return describe(self)
