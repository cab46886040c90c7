"""From DATA to taps: label tables, class folders, inspection logs, and whatever a plug-in reads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, repeat
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from tapedge.errors import AudioError, DataError
from tapedge.taps.copies import Overlaps
from tapedge.taps.folders import content_of, files_under, is_log, table_in
from tapedge.taps.framing import framing_for
from tapedge.taps.problems import Problem, report_problems, say_left_out
from tapedge.taps.recording import UNKNOWN_RATE, Recording, by_source, owners_of, recordings_in
from tapedge.taps.spreadsheet import folded
from tapedge.taps.table import holds_images, read_table
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet

__all__ = ["Data", "Recording", "choose_framing", "load_taps", "read_taps", "recordings_of"]

SURVEYED = 40
MAX_BYTES = 8 << 30
"""Of windows in one `TapSet`: a million taps of 2048 samples."""
MOST_LOST = 0.1
"""The share of a class's recordings that may hold no tap."""
SILENCE = 1e-6
MANY_FILES = 2000
COMPARED_AT_ONCE = 64

Data = Path | Sequence[Recording]
_Found = tuple[int, Tap] | AudioError
"""A tap with the number of its row, or why the rest of a source cannot be read."""


def recordings_of(
    data: Data, problems: list[str] | None = None, rate_hz: int | None = None
) -> Sequence[Recording]:
    """`problems` is as for `read_table`. rate_hz: the sample rate of arrays whose table gives none."""
    rate_hz = None if rate_hz is None else Framing(rate_hz).rate_hz  # That checks its range.
    if not isinstance(data, Path):
        return [replace(r, rate_hz=rate_hz) if rate_hz and r.rate_hz == UNKNOWN_RATE else r for r in data]
    if (plugged_in := _read_by_plug_in(data)) is not None:
        return plugged_in
    found: list[str] = [] if problems is None else problems
    rows = read_table(data, found)
    if holds_images(rows):
        raise DataError(f"{data} holds images, but recordings of taps are needed here.")
    listed = recordings_in(rows, found, rate_hz)
    if problems is None or not listed:
        report_problems(found)
    return listed


def _read_by_plug_in(data: Path) -> list[Recording] | None:
    """A plug-in is named `log`, or after its suffix. A folder's table or recordings come first."""
    if not (log := is_log(data)) and (data.suffix.lower() == ".csv" or table_in(data)):
        return None
    from importlib.metadata import entry_points

    readers = entry_points(group="tapedge.data")
    if log:
        return list(readers["log"].load()(data))
    files = files_under(data) or [data]
    for reader in (each for each in readers if each.name != "log"):
        others = [file for file in files if file.suffix.lower() != f".{reader.name}"]
        if len(others) < len(files) and "recording" not in map(content_of, others):
            say_left_out(Problem.of(f"{file} is no .{reader.name} file.", file) for file in others)
            return list(reader.load()(data))
    return None


def choose_framing(data: Data, rate_hz: int | None = None, length: int | None = None) -> Framing:
    """The framing for a new model. What is not given is chosen from the data, as `framing_for` says."""
    sources = [rows[0] for rows in by_source(recordings_of(data, [], rate_hz))]
    openings = []
    for recording in sources[:: max(len(sources) // SURVEYED, 1)]:
        with suppress(AudioError):  # `load_taps` reports it, with every other problem.
            openings.append(recording.opening())
    return framing_for(openings, rate_hz, length)


def _taps_of(framing: Framing, spare: int, rows: list[Recording]) -> Iterator[_Found]:
    """Each tap of one source, once for each row that names it. Of the rows that name all, one is enough."""
    numbers = {row: number for number, row in enumerate(rows)}
    whole = [row for row in rows if row.start_s is None][:1]
    try:
        named = []
        if timed := [row for row in rows if row.start_s is not None]:
            named = owners_of([tap.time_s for tap in rows[0].taps(framing)], timed)
        for tap, owners in zip(rows[0].taps(framing, spare), chain(named, repeat([])), strict=False):
            if SILENCE <= np.abs(tap.window).max() < np.inf:
                yield from ((number, tap) for number in sorted(numbers[row] for row in (*owners, *whole)))
    except AudioError as error:
        yield error


def _listed_taps(framing: Framing, spare: int, rows: list[Recording]) -> list[_Found]:
    return list(_taps_of(framing, spare, rows))


@dataclass
class _Reading:
    """One pass over recordings, which gives each tap once, however many rows or files hold it."""

    framing: Framing
    spare: int
    problems: list[str]
    without_taps: list[Recording] = field(default_factory=list)
    _copies: Overlaps[Recording] = field(default_factory=Overlaps)
    _repeats: dict[Recording, Problem] = field(default_factory=dict)

    def taps(self, recordings: Sequence[Recording], processes: int = 1) -> Iterator[tuple[Recording, Tap]]:
        """Labelled rows come first, so that a copy with no label never takes a labelled tap's place."""
        sources = [sorted(rows, key=lambda row: not row.label) for rows in by_source(recordings)]
        sources.sort(key=lambda rows: not rows[0].label)
        if processes > 1 and len(sources) > MANY_FILES and isinstance(sources[0][0].samples, Path):
            with Pool(processes) as pool:
                cut = pool.imap(partial(_listed_taps, self.framing, self.spare), sources, 100)
                yield from chain.from_iterable(map(self._each_once, sources, cut))
        else:
            for rows in sources:
                yield from self._each_once(rows, _taps_of(self.framing, self.spare, rows))
        say_left_out(self._repeats.values())

    def _each_once(self, rows: list[Recording], taps: Iterable[_Found]) -> Iterator[tuple[Recording, Tap]]:
        whole = [row for row in rows if row.start_s is None]
        for row in whole[1:]:
            self._note_repeat(row, whole[0])
        used = set(whole[1:])
        coming = iter(taps)
        while batch := list(islice(coming, COMPARED_AT_ONCE)):
            heard = [(rows[found[0]], found[1]) for found in batch if not isinstance(found, AudioError)]
            firsts = self._copies.earlier(rows[0], [(tap.window, tap.time_s, row) for row, tap in heard])
            for (row, tap), first in zip(heard, firsts, strict=True):
                used.add(row)
                if first:
                    self._note_repeat(row, first)
                else:
                    yield (
                        row,
                        tap if tap.simulated == row.simulated else replace(tap, simulated=row.simulated),
                    )
            if isinstance(batch[-1], AudioError):
                self.problems.append(rows[0].problem(str(batch[-1])))
                return
        self.without_taps += [row for row in rows if row not in used]

    def _note_repeat(self, row: Recording, first: Recording) -> None:
        if row.label and first.label and folded(row.label) != folded(first.label):
            both = f"{row.source} is labelled {row.label!r} here, but {first.label!r} at {first.where}."
            column = "row" if row.name else "start_s"
            untimed = row.source == first.source and row.start_s is None
            hint = f" To label its taps one by one, add a column {column}." * untimed
            self.problems.append(row.problem(both + hint, first.where))
        elif row not in self._repeats:
            sentence = f"{row.source} repeats taps of {first.where}, and each counts once."
            self._repeats[row] = row.problem(sentence, first.where)


def read_taps(
    data: Data, framing: Framing, problems: list[str], spare: int = 0, processes: int = 1
) -> Iterator[tuple[Recording, Tap]]:
    """Each tap in turn, and each once. What cannot be read, or holds no tap, is added to `problems`.

    processes: how many decode at once, where the files are many.
    """
    reading = _Reading(framing, spare, problems)
    yield from reading.taps(recordings_of(data, problems), processes)
    problems += [recording.no_tap() for recording in reading.without_taps]


def load_taps(data: Data, framing: Framing, spare: int = 0) -> TapSet:
    """All taps, each once, with `spare` more samples on each side.

    Copies, and a few recordings with no tap, are left out and named. Any other problem is an error that
    lists them all.
    """
    reading = _Reading(framing, spare, [])
    listed = recordings_of(data, reading.problems)
    windows = bytearray()  # It grows in place, so the taps are never held twice.
    found: list[tuple[Recording, float | None, int]] = []
    for recording, tap in reading.taps(listed):
        assert tap.wide is not None
        if len(windows) > MAX_BYTES:
            raise DataError(
                f"The taps up to {recording.where} fill {MAX_BYTES >> 30} GB, the limit; use fewer."
            )
        windows += tap.wide.data.cast("B")
        found.append((recording, tap.noise, tap.missing))
    _leave_out(reading.without_taps, listed, reading.problems)
    report_problems(reading.problems)
    if not found:
        raise DataError("The data holds no taps.")
    recordings, noise, missing = zip(*found, strict=True)
    taps = TapSet(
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
    rank = {row: number for number, rows in enumerate(by_source(listed)) for row in rows}
    ranks = np.array([rank[recording] for recording in recordings])
    return taps if (np.diff(ranks) >= 0).all() else taps[ranks.argsort(kind="stable")]


def _leave_out(without_taps: Sequence[Recording], listed: Sequence[Recording], problems: list[str]) -> None:
    """A class that loses many may have lost just its quiet or dull taps, and would be learnt wrongly."""
    sizes, lost = (Counter(each.label for each in some) for some in (listed, without_taps))
    # Unlabelled recordings beside labelled ones are no class.
    gutted = {
        label for label in lost if lost[label] > MOST_LOST * sizes[label] and (label or len(sizes) == 1)
    }
    say_left_out(each.no_tap() for each in without_taps if each.label not in gutted)
    for each in without_taps:
        if each.label in gutted:
            whose = f"labelled {each.label!r}" if each.label else "given"
            problems.append(each.no_tap(f", and over a tenth of the recordings {whose} hold none"))
