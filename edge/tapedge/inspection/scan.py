"""The cells of a scan, and the serpentine walk through them.

Positions are measured from the top left corner of the scanned area: x to the right, y down.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from heapq import merge
from operator import itemgetter
from typing import Self

import numpy as np

from tapedge.arrays import Array, Position
from tapedge.errors import SettingsError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Grid, Job

MAX_CELLS = 1_000_000
_SLIVER = 0.01  # of a pitch; a strip narrower than that comes of rounding, as in 100 mm at 33.3
_SPARSEST = 16  # cells a position; beyond that, positions are taken to be scattered and not on a grid


def parse_grid(size: str, pitch_mm: float) -> Grid:
    """The grid for a size such as "200x150"."""
    try:
        width, height = map(float, re.split("[x\u00d7*]", size.lower().replace("mm", "")))
    except ValueError:
        raise SettingsError(f"A grid is WIDTHxHEIGHT in mm, such as 200x150; found {size!r}.") from None
    grid = Grid(width, height, pitch_mm)
    Lattice.of(grid)
    return grid


@dataclass(frozen=True)
class Lattice:
    """Rows of cells, numbered row by row. A cell is tapped at its centre.

    Where the pitch does not divide the area, the last column and the last row are narrower by the trim.
    """

    columns: int
    rows: int
    pitch_x_mm: float
    pitch_y_mm: float
    left_mm: float = 0.0
    top_mm: float = 0.0
    trim_x_mm: float = 0.0
    trim_y_mm: float = 0.0

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """The cells that cover `grid`."""
        width, height, pitch = grid.width_mm, grid.height_mm, grid.pitch_mm
        name = f"A grid of {width:g} x {height:g} mm at a pitch of {pitch:g} mm"
        if not all(0.01 <= length <= 1e6 for length in (width, height, pitch)):
            raise SettingsError(f"{name} cannot be scanned: each length must be from 0.01 mm to 1 km.")
        columns, rows = (math.ceil(side / pitch - _SLIVER) for side in (width, height))
        if pitch > min(width, height):
            raise SettingsError(f"{name} has no room for a cell: use a finer pitch.")
        if columns * rows > MAX_CELLS:
            raise SettingsError(f"{name} has over {MAX_CELLS:,} cells: scan it in parts.")
        trims = (max(round(over, 6), 0.0) for over in (columns * pitch - width, rows * pitch - height))
        return cls(columns, rows, pitch, pitch, 0.0, 0.0, *trims)

    @classmethod
    def fit(cls, x_mm: Array, y_mm: Array) -> Self | None:
        """The grid that these positions lie on, or else square cells that hold about one position each."""
        count = len(np.unique(x_mm + 1j * y_mm))
        if count < 2:
            return None
        spans = np.array([np.ptp(x_mm), np.ptp(y_mm)])
        gaps = [np.diff(np.unique(axis)) for axis in (x_mm, y_mm)]
        pitches = np.array([np.quantile(gap, 0.25, method="lower") if len(gap) else 0.0 for gap in gaps])
        pitches[pitches == 0] = pitches.max()
        if (spans / pitches + 1).prod() > min(_SPARSEST * count, MAX_CELLS):
            # Solves (width / pitch + 1) (height / pitch + 1) = count.
            total, rest = spans.sum(), min(count, MAX_CELLS) - 1
            pitches[:] = (total + np.sqrt(total**2 + 4 * rest * spans.prod())) / (2 * rest)
        columns, rows = (np.floor(spans / pitches + 0.5) + 1).astype(int).tolist()
        return cls(
            columns, rows, *pitches.tolist(), *(np.array([x_mm.min(), y_mm.min()]) - pitches / 2).tolist()
        )

    @property
    def width_mm(self) -> float:
        return self.columns * self.pitch_x_mm - self.trim_x_mm

    @property
    def height_mm(self) -> float:
        return self.rows * self.pitch_y_mm - self.trim_y_mm

    @property
    def smallest_flaw_mm(self) -> float:
        """The size of flaw that this pitch can be relied on to hit."""
        return 2 * max(self.pitch_x_mm, self.pitch_y_mm)

    def corner(self, column: int, row: int) -> Position:
        """A cell's top left corner. The cell after the last gives the far edge."""
        x_mm = self.left_mm + min(column * self.pitch_x_mm, self.width_mm)
        return x_mm, self.top_mm + min(row * self.pitch_y_mm, self.height_mm)

    def centre(self, column: int, row: int) -> Position:
        (left, top), (right, bottom) = self.corner(column, row), self.corner(column + 1, row + 1)
        return round((left + right) / 2, 6), round((top + bottom) / 2, 6)

    @cached_property
    def areas_mm2(self) -> Array:
        """(rows, columns)."""
        widths, heights = (
            np.full(self.columns, self.pitch_x_mm, float),
            np.full(self.rows, self.pitch_y_mm, float),
        )
        widths[-1] -= self.trim_x_mm
        heights[-1] -= self.trim_y_mm
        return np.outer(heights, widths)

    def cells(self, x_mm: Array, y_mm: Array) -> Array:
        """The number of the cell at each position; -1 for one that is outside, or NaN."""
        column = np.floor((x_mm - self.left_mm) / self.pitch_x_mm)
        row = np.floor((y_mm - self.top_mm) / self.pitch_y_mm)
        inside = (column >= 0) & (column < self.columns) & (row >= 0) & (row < self.rows)
        return np.where(inside, row * self.columns + column, -1).astype(np.int64)


class Scan:
    """Where to tap next: along the first row, back along the second, and so on.

    Each move names the cell that it is about, so one that comes late or twice lands where it was meant to.
    """

    def __init__(self, grid: Grid) -> None:
        self._lattice = lattice = Lattice.of(grid)
        self.total = lattice.columns * lattice.rows
        self.done = 0
        self._detour: int | None = None  # a cell to tap again before going on
        self.position: Position | None = None  # the centre of the next cell; None when the scan is complete
        self._aim()

    @classmethod
    def resume(cls, log: Log, job: Job) -> Self:
        """The job's scan, as its taps and moves left it."""
        if job.grid is None:
            raise SettingsError(f"Job {job.id} of {log.path} is not a guided scan.")
        scan = cls(job.grid)
        moves = {"skip": scan.advance, "back": scan.back, "redo": scan.redo}
        taps = ((each.seq, "skip", each.position) for each in log.each_entry(job.id) if each.spot_verdict)
        events = ((each.after_tap, each.kind, each.position) for each in log.events(job.id))
        for _, kind, position in merge(taps, events, key=itemgetter(0)):
            if kind in moves and (position or kind == "back"):
                moves[kind](position)
        return scan

    def advance(self, cell: Position | None = None) -> None:
        """Be done with a cell, by default the next one."""
        step = self._step_of(cell or self.position)
        if step == self._detour:
            self._detour = None
        if step == self.done < self.total:
            self.done += 1
        self._aim()

    def back(self, cell: Position | None) -> None:
        """Go to the cell before this one; None is the scan's end. A cell being done again is given up."""
        if self._detour is None:
            self.done = min(self.done, max(self._step_of(cell) - 1, 0))
        self._detour = None
        self._aim()

    def redo(self, cell: Position | None) -> None:
        """Tap this cell next, and then go on from where the scan was."""
        if (step := self._step_of(cell)) < self.total:
            self._detour = step
        self._aim()

    def _step_of(self, cell: Position | None) -> int:
        if cell is None:
            return self.total
        area = self._lattice
        column, row = int(cell[0] // area.pitch_x_mm), int(cell[1] // area.pitch_y_mm)
        if not (0 <= column < area.columns and 0 <= row < area.rows):
            raise SettingsError(f"{cell[0]:g}, {cell[1]:g} mm is not in this scan.")
        return row * area.columns + (area.columns - 1 - column if row % 2 else column)

    def _aim(self) -> None:
        step, columns = self.done if self._detour is None else self._detour, self._lattice.columns
        row, along = divmod(step, columns)
        column = columns - 1 - along if row % 2 else along
        self.position = self._lattice.centre(column, row) if step < self.total else None
