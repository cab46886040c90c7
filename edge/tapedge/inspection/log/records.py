"""What the log holds: jobs, the judges that they used, taps and events."""

from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tapedge.arrays import Floats, Position

EventKind = Literal[
    "use", "skip", "back", "redo", "ignored", "note", "overrule", "check", "equipment", "fault", "recovery",
    "request", "refusal",
]  # fmt: skip


@dataclass(frozen=True)
class Grid:
    """The area of a guided scan and the distance between its spots."""

    width_mm: float
    height_mm: float
    pitch_mm: float


@dataclass(frozen=True)
class Job:
    """One inspection of one part."""

    part: str = ""
    serial: str = ""
    inspector: str = ""
    procedure: str = ""
    date: str = ""  # ISO 8601. Empty until someone supplies it, where the instrument has no clock to trust.
    rig: str = ""  # "pi", "listen", "sim", "recordings" or "images"
    simulated: bool = False
    grid: Grid | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    ended: bool = False  # A job that a power cut broke off has not ended, nor has an unfinished scan.
    id: int = 0

    @property
    def name(self) -> str:
        return f"{self.part} {self.serial}".strip()

    @property
    def short_name(self) -> str:
        """The name on one short line."""
        return " ".join(self.name.split())[:70]

    @property
    def title(self) -> str:
        return f"Job {self.id} ({self.short_name})" if self.short_name else f"Job {self.id}"

    @property
    def from_files(self) -> bool:
        """Nobody goes back to tap again, so all the taps at a position are one spot."""
        return self.rig in ("recordings", "images")


@dataclass(frozen=True)
class JudgeInfo:
    """A model or a reference, as it was when it judged."""

    name: str
    kind: str  # "model" or "reference"
    sha256: str
    card: dict[str, Any]  # classes, error rates and the rest, so that a report needs no model file
    runtime: str = ""  # the release of tapedge, and the back end
    id: int = 0

    @property
    def lineage(self) -> object:
        """It stays the same when a reference is tested again, although its file changes."""
        return self.card.get("example") or self.sha256

    def says(self, *names: str) -> str:
        """Those lines of its card, as sentences."""
        lines = self.card.get("describe", ())
        return " ".join(f"{name}: {text.rstrip('.')}." for name, text in lines if name in names)


class Entry(NamedTuple):
    """One judged tap or image, without its audio.

    `verdict` is the tap's own. The tap that completes a spot also has the spot's in `spot_verdict`;
    a retap and the earlier taps of a spot have None there. At a position from a table, every other tap
    has the verdict so far, and the last one's stands. A file's end completes its last spot.
    A file that could not be judged is a retap with no `latency_ms`.
    """

    source: str
    time_s: float  # from the start of the recording or of the live run
    verdict: str
    label: str | None = None
    confidence: float | None = None
    reason: str = ""
    latency_ms: float | None = None  # from the window's last sample to the verdict
    strike_to_light_ms: float | None = None
    deviation: float | None = None  # from the reference
    scores: tuple[float, ...] = ()
    x_mm: float | None = None
    y_mm: float | None = None
    spot_verdict: str | None = None
    spot_label: str | None = None
    spot_taps: int = 1  # how many taps `spot_verdict` came of: this and those just before, but for retaps
    score: float | None = None  # higher is sounder: a model's log-odds of sound, or -ln(deviation)
    unix_time: float = 0.0  # the instrument's clock, which may be wrong: order by `seq`
    job: int = 0
    judge: int = 0
    seq: int = 0

    @property
    def position(self) -> Position | None:
        return None if self.x_mm is None or self.y_mm is None else (self.x_mm, self.y_mm)


class Clip(NamedTuple):
    """A tap's audio as it was recorded, from shortly before its onset."""

    samples: Floats
    sample_rate: int
    onset: int  # index into `samples`


class ImageFile(NamedTuple):
    """A judged image, which stays where it is."""

    path: Path  # absolute
    sha256: str

    @staticmethod
    def of(path: Path) -> "ImageFile":
        with path.open("rb") as file:
            return ImageFile(path.absolute(), file_digest(file, "sha256").hexdigest())


class Event(NamedTuple):
    """Something other than a tap. Events are only ever added, so an overrule keeps the original.

    use: the instrument takes up `job`, or another `judge`. skip, redo: the cell. back: the cell that it left.
    ignored: `label` (a file that is no recording), `text`. note: `text`, and `tap` or a position.
    overrule: `tap`, `verdict`, `label`, `text` (one that repeats the tap's verdict confirms it).
    check: `judge`, `verdict` ("ok" or "failed"), `text`, `data`. equipment: `text` (what changed during the
    job), `data` (all of it, as it is now). fault and recovery: `label` (which fault), `text`.
    request: `label` (the action), `data`, and the job and cell that the page showed.
    refusal: `text`, why the instrument did not obey; `data` has the `request`, if the page made it.
    """

    kind: EventKind
    job: int | None
    text: str = ""
    tap: int | None = None
    verdict: str | None = None
    label: str | None = None
    x_mm: float | None = None
    y_mm: float | None = None
    data: dict[str, Any] | None = None
    judge: int | None = None
    unix_time: float = 0.0  # set by the log
    after_tap: int = 0  # set by the log: the last tap before this event
    seq: int = 0

    @property
    def position(self) -> Position | None:
        return None if self.x_mm is None or self.y_mm is None else (self.x_mm, self.y_mm)


class Progress(NamedTuple):
    """A task that has the instrument in place of a job, such as a check.

    With a `total` it is counting taps, and can be cancelled. With none it is computing.
    """

    name: str
    prompt: str = ""
    done: int = 0
    total: int = 0


class Outcome(NamedTuple):
    """How the last task or request ended."""

    ok: bool
    headline: str
    detail: str = ""


class Status(NamedTuple):
    """All that the running instrument tells its page."""

    job: int | None = None  # None between jobs
    judge: str = ""  # empty while there is no reference or model
    position: Position | None = None  # the next spot of a scan
    fault: str = ""
    tap: Entry | None = None  # the latest, until anything else happens
    task: Progress | None = None
    outcome: Outcome | None = None  # until the next tap
    mismatch: str = ""  # why nothing can pass
    given: str = ""  # the name of the model that the run was started with
    simulated: bool = False
    taken: int = 0  # the last request that it has obeyed, begun or refused
