"""What every `tapedge run` has, whatever its source: options, a judge, a log and a display."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tapedge.card.file import read_card
from tapedge.errors import SettingsError
from tapedge.inspection.display import Display
from tapedge.inspection.judges import Chosen, choose_model, choose_reference
from tapedge.inspection.judging.reference import find_reference
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Job
from tapedge.inspection.log.writer import LogWriter
from tapedge.inspection.loop import Inspection


@dataclass(frozen=True)
class RunOptions:
    """The command's options. job: its details and its grid. page: where to serve it, as (host, port)."""

    model: Path | None = None
    reference: str | None = None
    inputs: Sequence[Path] = ()
    rig: str | None = None
    taps: int | None = None
    log: Path | None = None
    backend: str = "auto"
    as_json: bool = False
    taps_a_spot: int = 1
    job: Job = field(default_factory=Job)
    resume: bool = False
    checks: bool = False
    rate_hz: float | None = None
    page: tuple[str, int] | None = None
    settings: Path | None = None

    def __post_init__(self) -> None:
        if self.model and self.reference:
            raise SettingsError("Give --model or --reference, not both.")
        if self.model and not self.model.is_file() and find_reference(self.model):
            raise SettingsError(f"{self.model} is a reference; give it with --reference.")
        given = self.model or Path(self.reference or "")
        if given.is_file() and (reference := find_reference(given)):
            raise SettingsError(
                f"A reference is used by its name: keep it as {reference.path}, "
                f"and give --reference {reference.name}."
            )

    @property
    def image_model(self) -> Path | None:
        card = read_card(self.model) if self.model else None
        return self.model if card and card.kind == "images" else None

    def choose(self) -> Chosen:
        if self.model:
            return choose_model(self.model, self.backend)
        return choose_reference(self.reference, simulated=self.rig == "sim")


def heading_of(chosen: Chosen) -> str:
    judge, info = chosen
    if info.kind == "model":
        return f"Model {info.name}, on the {judge.backend} back end."
    rate = judge.card.measured.false_call_rate if judge.card.measured else None
    calls = "" if rate is None else f" Leaving a spot out, it called {rate:.0%} of good taps defects."
    return f"Reference {info.name}; a deviation (dev.) of 1 is its limit.{calls}"


@contextmanager
def open_inspection(
    options: RunOptions, display: Display, log: Log | None, template: Job, *, live: bool = False
) -> Iterator[Inspection]:
    with closing(LogWriter(log, display.show, live=live)) as writer:
        inspection = Inspection(writer, template, options.taps_a_spot, options.taps)
        yield inspection
        inspection.end_job(finished=not writer.trouble and inspection.position is None)


def show_maps(log: Path, jobs: Sequence[Job]) -> None:
    from rich.console import Console

    from tapedge.report import terminal

    terminal.show_maps(log, [job.id for job in jobs], Console())
