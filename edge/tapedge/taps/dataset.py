"""From DATA to taps: label tables, class folders, inspection logs, and whatever a plug-in reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import AudioError, DataError
from tapedge.taps.audio import read_blocks, resampled, sample_rate
from tapedge.taps.detector import find_taps
from tapedge.taps.framing import Opening, framing_for
from tapedge.taps.spreadsheet import folded
from tapedge.taps.table import files_under, holds_images, read_table, report_problems
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge.taps.window import cut

SURVEYED = 40
MAX_BYTES = 8 << 30
"""Of windows in one `TapSet`: a million taps of 2048 samples."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Labelled sound: a file, or samples at `rate_hz`. With an `onset` it is one tap, struck there."""

    where: str
    label: str
    specimen: str = ""
    position: tuple[float, float] | None = None
    spot: str = ""
    simulated: bool = False
    samples: Array | Path | Callable[[], Array] = Path()
    rate_hz: int = 48_000
    onset: int | None = None

    @property
    def source(self) -> str:
        return str(self.samples) if isinstance(self.samples, Path) else self.where

    @property
    def row(self) -> str:
        """To go before a message about the source: the row that lists it, if one does."""
        return "" if self.where == self.source else f"{self.where}: "

    @property
    def place(self) -> str:
        """Names the spot that was tapped."""
        spot = self.spot or (f"{self.position[0]:g}, {self.position[1]:g}" if self.position else "")
        return f"{self.specimen} {self.label} {spot}".strip() if spot else self.source

    def blocks(self, rate_hz: int) -> Iterator[Floats]:
        if isinstance(self.samples, Path):
            return read_blocks(self.samples, rate_hz)
        samples = self.samples() if callable(self.samples) else self.samples
        return resampled([np.ascontiguousarray(samples, np.float32)], self.rate_hz, rate_hz)

    def opening(self) -> Opening:
        own_hz = sample_rate(self.samples) if isinstance(self.samples, Path) else self.rate_hz
        return Opening.of(self.blocks(own_hz), own_hz, self.onset)

    def taps(self, framing: Framing, spare: int = 0) -> Iterator[Tap]:
        blocks = self.blocks(framing.rate_hz)
        if self.onset is None:
            return find_taps(blocks, framing, simulated=self.simulated, spare=spare)
        samples, onset = np.concatenate(list(blocks)), framing.samples(self.onset / self.rate_hz)
        return iter([replace(cut(samples, onset, framing, spare), simulated=self.simulated)])


Data = Path | Sequence[Recording]


def recordings_of(data: Data, problems: list[str] | None = None) -> Sequence[Recording]:
    """`problems` is as for `read_table`."""
    if not isinstance(data, Path):
        return data
    if is_log(data):
        from tapedge.inspection.log.dataset import recordings

        return recordings(data)
    if data.suffix.lower() != ".csv":
        from importlib.metadata import entry_points

        suffixes = {file.suffix.lower() for file in files_under(data) or [data]}
        for reader in entry_points(group="tapedge.data"):
            if f".{reader.name}" in suffixes and not suffixes & {".csv", ".wav"}:
                return list(reader.load()(data))
    rows = read_table(data, problems)
    if holds_images(rows):
        raise DataError(f"{data} holds images, but recordings of taps are needed here.")
    return [
        Recording(row.where, row.label, row.specimen, row.position, row.spot, row.simulated, row.file)
        for row in rows
    ]


def sound_in(data: Data, classes: Sequence[str], chosen: str | None) -> tuple[str, ...]:
    """As `sound_classes`, but a log knows which classes the inspector passed, whatever they are called."""
    if chosen or not (isinstance(data, Path) and is_log(data)):
        return sound_classes(classes, chosen)
    from tapedge.inspection.log.dataset import passed_labels

    return sound_classes(classes, list(passed_labels(data) & set(classes)))


def choose_framing(data: Data, rate_hz: int | None = None, length: int | None = None) -> Framing:
    """The framing for a new model. What is not given is chosen from the data, as `framing_for` says."""
    recordings = recordings_of(data, [])
    openings = []
    for recording in recordings[:: max(len(recordings) // SURVEYED, 1)]:
        with suppress(AudioError):  # `load_taps` reports it, with every other problem.
            openings.append(recording.opening())
    return framing_for(openings, rate_hz, length)


def rate_of_windows(recordings: Sequence[Recording], length: int) -> int:
    return choose_framing(recordings, length=length).rate_hz


def read_taps(
    data: Data, framing: Framing, problems: list[str], spare: int = 0
) -> Iterator[tuple[Recording, Tap]]:
    """Each tap in turn, in constant memory. What cannot be read is added to `problems`."""
    for recording in recordings_of(data, problems):
        found = False
        try:
            for tap in recording.taps(framing, spare):
                found = True
                yield recording, tap
            if not found:
                raise AudioError(f"{recording.source} holds no tap.")
        except AudioError as error:
            problems.append(f"{recording.row}{error}")


def load_taps(data: Data, framing: Framing, spare: int = 0) -> TapSet:
    """All taps, with `spare` more samples on each side. Any problem is an error that lists them all."""
    problems: list[str] = []
    windows = bytearray()  # It grows in place, so the taps are never held twice.
    found: list[tuple[Recording, float | None, int]] = []
    first_with: dict[bytes, Recording] = {}
    for recording, tap in read_taps(data, framing, problems, spare):
        assert tap.wide is not None
        twin = first_with.setdefault(blake2b(tap.window.data, digest_size=16).digest(), recording)
        if problem := _problem(recording, tap.wide, twin):
            if problem not in problems[-1:]:
                problems.append(problem)
        elif len(windows) > MAX_BYTES:
            raise DataError(
                f"The taps up to {recording.where} fill {MAX_BYTES >> 30} GB, the limit; use fewer."
            )
        else:
            windows += tap.wide.data.cast("B")
            found.append((recording, tap.noise, tap.missing))
    report_problems(problems)
    if not found:
        raise DataError("The data holds no taps.")
    recordings, noise, missing = zip(*found, strict=True)
    return TapSet(
        framing,
        np.frombuffer(windows, np.float32).reshape(len(found), -1),
        np.array([r.label for r in recordings]),
        np.array([r.specimen for r in recordings]),
        np.array([r.place for r in recordings]),
        np.array([r.source for r in recordings]),
        np.array([r.position or (np.nan, np.nan) for r in recordings], float),
        np.array(noise, float),
        np.array(missing),
        np.array([r.simulated for r in recordings]),
        np.array([r.spot for r in recordings]),
    )


def _problem(recording: Recording, samples: Floats, twin: Recording) -> str | None:
    name = recording.row + recording.source
    if not np.isfinite(samples).all():
        return f"{name} holds samples that are not numbers."
    if np.abs(samples).max() < 1e-6:
        return f"{name} is silent and holds no tap."
    if twin.label and recording.label and folded(twin.label) != folded(recording.label):
        return f"{name} is labelled {recording.label!r} here, but {twin.label!r} at {twin.where}."
    return None


def is_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"
