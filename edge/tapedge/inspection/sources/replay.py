"""The replayed rig: recordings in the microphone's place."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tapedge.errors import AudioError, DataError
from tapedge.inspection.sources.source import Heard
from tapedge.inspection.sources.tape import Tape
from tapedge.taps.audio import read_blocks
from tapedge.taps.dataset import is_log
from tapedge.taps.detector import find_taps
from tapedge.taps.table import Row, files_named, read_table, table_in
from tapedge.taps.tap import Framing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
"""A workbook cannot be read, but the table's reader says how to save it."""


def rows_named(
    inputs: Sequence[Path], suffixes: frozenset[str], what: str
) -> tuple[list[Row], list[tuple[Path, str]]]:
    """The files in tables and folders, and those named; and the problems, each with its input."""
    rows: list[Row] = []
    unlisted: list[tuple[Path, str]] = []
    for path in inputs:
        problems: list[str] = []
        try:
            if path.suffix.lower() in TABLE_SUFFIXES:
                rows += read_table(path, problems)
            elif is_log(path):
                raise DataError(f"{path} is a log; judge its taps again with `tapedge report --model`.")
            else:
                listed = _listed_in(path)
                rows += [listed.get(file, Row(file, "", "")) for file in files_named([path], suffixes, what)]
        except (DataError, OSError) as error:
            problems = [str(error)]
        unlisted += [(path, problem) for problem in problems]
    # Each specimen with positions gets a job, and so a map, of its own; each position is one spot.
    parts: dict[str, dict[object, list[Row]]] = {}
    for number, row in enumerate(rows):
        parts.setdefault(part_of(row), {}).setdefault(row.position or number, []).append(row)
    return [row for spots in parts.values() for spot in spots.values() for row in spot], unlisted


def _listed_in(folder: Path) -> dict[Path, Row]:
    """A folder's own table tells which files are simulated, and their positions. It leaves none out."""
    with suppress(DataError):
        if table_in(folder):
            return {row.file: row for row in read_table(folder, [])}
    return {}


def part_of(row: Row) -> str:
    return row.specimen if row.position else ""


class Replay:
    """`pass_over` hears of each file that cannot be read, with the cause, or holds no tap, with None."""

    def __init__(
        self, rows: Sequence[Row], framing: Framing, pass_over: Callable[[Row, str | None], None]
    ) -> None:
        self.tape = Tape(framing.rate_hz)
        self.ended = False
        self._framing, self._pass_over = framing, pass_over
        self._heard = (heard for row in rows for heard in self._hear(row))

    @property
    def imminent(self) -> bool:
        """Taps follow each other at once, so nothing goes cold between them."""
        return False

    def step(self) -> Heard | None:
        heard = next(self._heard, None)
        self.ended = heard is None
        return heard

    def objection(self) -> None:
        """A recording has no faults to come in between."""

    def show(self, verdict: str) -> None:
        """Nor has it lights."""

    def _hear(self, row: Row) -> Iterator[Heard]:
        self.tape, tap, problem = Tape(self._framing.rate_hz), None, None
        blocks = self.tape.recording(read_blocks(row.file, self._framing.rate_hz))
        try:
            for tap in find_taps(blocks, self._framing, simulated=row.simulated):
                now = time.perf_counter()
                yield Heard(tap, str(row.file), tap.time_s, tap.onset, now, None, row.position, part_of(row))
        except AudioError as error:
            problem = str(error)
        self.tape.cut_short()
        if problem or tap is None:
            self._pass_over(row, problem)
