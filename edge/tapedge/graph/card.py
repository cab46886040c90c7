"""The model card: all that turns a classifier's scores into verdicts, and how good those are."""

import base64
import json
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from tapedge.arrays import Array
from tapedge.errors import ModelError, TapedgeError
from tapedge.taps.tap import Framing, Scaling
from tapedge.taps.tapset import MAX_CLASSES, MAX_NAME

VERSION = 1
BURSTS = 58


def _to_matrix(value: Any) -> Array:
    if isinstance(value, dict):
        kind, shape, data = value.get("type"), value.get("shape"), value.get("base64")
        if kind not in ("<f4", "<f8") or not isinstance(data, str) or not isinstance(shape, list):
            raise ValueError("expected a type, a shape and base64 data")
        if not all(type(size) is int for size in shape):
            raise ValueError("expected whole numbers in its shape")
        value = np.frombuffer(base64.b64decode(data), kind).reshape(shape)
    if not isinstance(value, np.ndarray) or not (np.abs(value) < 1e30).all():
        raise ValueError("expected an array of finite numbers")
    return value


def _from_matrix(matrix: Array) -> dict[str, Any]:
    kind = "<f4" if matrix.dtype == np.float32 else "<f8"
    return {
        "type": kind,
        "shape": matrix.shape,
        "base64": base64.b64encode(matrix.astype(kind).tobytes()).decode(),
    }


Matrix = Annotated[Array, PlainValidator(_to_matrix), PlainSerializer(_from_matrix)]
Outputs = Literal["logits", "probabilities"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=r"^\P{Cc}*$")]
Positive = Annotated[float, Field(gt=1e-12, lt=1e12)]
Share = Annotated[float, Field(ge=0, le=1)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Stored(Part):
    """A part that is kept as JSON, with a format version."""

    version: int = VERSION

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Raises a clause, for the caller to put the file's name to."""
        what = f"the {cls.__name__.lower()}"
        try:
            content = json.loads(text)
            found = content.get("version") if isinstance(content, dict) else None
            if not isinstance(found, int) or found <= VERSION:
                return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ModelError(f"{what} is damaged at {place[:80]!r}: {first['msg']}") from error
        except (ValueError, RecursionError, OverflowError, TapedgeError) as error:
            raise ModelError(f"{what} is damaged: {str(error).rstrip('.')}") from error
        raise ModelError(f"{what} has format version {found}, newer than {VERSION}; update tapedge")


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


class Head(Part):
    """A KELM that scores in the network's place: its pooled features (`network`) or tap features."""

    features: Name
    matrices: dict[str, Matrix]


class Thresholds(Part):
    """Scores over `temperature` are log-probabilities; the margins are log-odds of sound against defect.

    tested: labelled defects of the material at hand stand behind `pass_margin`.
    usable: enough sound examples reach it for a pass to mean anything.
    """

    temperature: Positive = 1.0
    pass_margin: float
    defect_margin: float
    tested: bool = True
    usable: bool = True


class Gate(Part):
    """What the training examples were like: a Mahalanobis distance, scaled so that 1 is the limit."""

    mean: Matrix
    whitening: Matrix

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.mean.ndim != 1 or self.whitening.ndim != 2 or len(self.whitening) != len(self.mean):
            raise ValueError("expected a mean of (n,) and a whitening matrix of (n, m)")
        return self

    def distance(self, descriptors: Array) -> Array:
        """(...,) for (..., n)."""
        if descriptors.shape[-1] != len(self.mean):
            raise ModelError(f"The card describes {len(self.mean)} features, not {descriptors.shape[-1]}.")
        whitened = (descriptors - self.mean) @ self.whitening
        distance: Array = np.sqrt(np.vecdot(whitened, whitened))
        return distance


class Guard(Part):
    """A linear test on `evidence_of` a tap, which a green tap must pass."""

    against: Name
    weights: Matrix
    least: float

    def stops(self, evidence: Array) -> bool:
        if evidence.shape != self.weights.shape:
            raise ModelError(f"The card's guards weigh {self.weights.size} features, not {evidence.size}.")
        return not evidence @ self.weights >= self.least


class Limits(Part):
    """The worst of each `tapedge.taps.quality.Quality` that a tap may show. The defaults need no model."""

    quietest_db: float = -90.0
    loudest_db: float = 20.0
    noise_db: float = -10.0
    boom_db: float = 1.0
    clipping: float = 0.3
    # Loose for the first third of the window, over which a phone's limiter and codec can smear a strike.
    bursts_db: Matrix = Field(default_factory=lambda: np.repeat([15.0, 6.0, 15.0], [9, 20, BURSTS // 2]))
    click_db: float = 60.0
    dropout_ms: float = 1.0
    missing: float = 0.5

    @model_validator(mode="after")
    def _has_every_burst(self) -> Self:
        if self.bursts_db.shape != (BURSTS,):
            raise ValueError(f"expected {BURSTS} limits on bursts")
        return self


class Measured(Part):
    """Rates on labelled examples, as `tapedge evaluate` defines them; `validation` says which examples."""

    validation: str
    count: int
    accuracy: Share
    balanced_accuracy: Share
    false_pass_rate: Share | None
    false_call_rate: Share | None
    undecided_rate: Share
    sound_pass_rate: Share | None


class Card(Stored):
    """A draft names the classes and the input; `tapedge_calibration.card.fit_card` fills in the rest.

    scaling, level: see `scale_windows`. recipe: whatever else the model's kind needs to make its input.
    gate and limits hold all that the model knows; a class with a gate of its own must also pass that one.
    Green takes sound_limits and the guards too.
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
    recipe: dict[str, Any] = {}
    head: Head | None = None
    thresholds: Thresholds | None = None
    gate: Gate | None = None
    class_gates: dict[str, Gate] = {}
    limits: Limits = Field(default_factory=Limits)
    sound_limits: Limits = Field(default_factory=Limits)
    guards: tuple[Guard, ...] = ()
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
        lines = [
            ("Classes", ", ".join(self.classes)),
            ("Sound", ", ".join(self.sound) or "none: it never passes"),
        ]
        if self.kind != "images":
            framing = self.framing
            window = f"{framing.length} samples at {framing.rate_hz} Hz, from {framing.lead} before the onset"
            scaled = {"none": "times", "peak": "to a peak of", "standard": "to a deviation of"}[self.scaling]
            as_heard = (self.scaling, self.level) == ("none", 1)
            lines.append(("Window", window if as_heard else f"{window}, scaled {scaled} {self.level:g}"))
        if self.head:
            lines += [
                (
                    "Head",
                    f"KELM on {self.head.features} features, which gives the verdicts and any rates below",
                ),
                (
                    "Stock runtimes",
                    "do not run the head: they and Model.logits give the network's own scores",
                ),
            ]
        lines += [
            ("Origin", self.origin),
            ("Simulated", "trained on simulation: it never passes a real tap" if self.simulated else ""),
            (
                "Equipment",
                ", ".join(f"{name} {value}" for name, value in self.equipment if value is not None),
            ),
        ]
        if measured := self.measured:
            accuracy = f"{measured.accuracy:.1%} (balanced {measured.balanced_accuracy:.1%})"
            green = "passed" if self.thresholds and self.thresholds.tested else "matched"
            rates = (
                (f"Defects {green}", measured.false_pass_rate),
                (f"Sound {green}", measured.sound_pass_rate),
                ("False calls", measured.false_call_rate),
                ("Undecided", measured.undecided_rate),
            )
            lines += [
                ("Measured on", f"{measured.count:,} {self.examples}, {measured.validation}"),
                ("Accuracy", accuracy if self.kind != "reference" else ""),
                *(
                    (name, f"{rate:.1%}")
                    for name, rate in rates
                    if rate is not None and (self.sound or name == "Undecided")
                ),
            ]
        return [line for line in lines if line[1]] + [("Note", note) for note in self.notes]
