"""The cells of a scan, and the serpentine walk through them.

Positions are measured from the top left corner of the scanned area: x to the right, y down.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property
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
    """Where to tap next: along the first row, back along the second, and so on."""

    def __init__(self, grid: Grid) -> None:
        self._lattice = lattice = Lattice.of(grid)
        order = np.arange(lattice.columns * lattice.rows).reshape(lattice.rows, lattice.columns)
        order[1::2] = order[1::2, ::-1]
        self._order = order.ravel()
        self.total = order.size
        self.done = 0

    @classmethod
    def resume(cls, log: Log, job: Job) -> Self:
        """The job's scan, at the first cell that was neither settled nor skipped."""
        if job.grid is None:
            raise SettingsError(f"Job {job.id} of {log.path} is not a guided scan.")
        scan = cls(job.grid)
        visited = [(event.x_mm, event.y_mm) for event in log.events(job.id) if event.kind == "skip"]
        visited += [(entry.x_mm, entry.y_mm) for entry in log.each_entry(job.id) if entry.spot_verdict]
        cells = scan._lattice.cells(*np.array(visited, float).reshape(-1, 2).T)
        scan.done = int(np.append(np.isin(scan._order, cells), False).argmin())
        return scan

    @property
    def position(self) -> Position | None:
        """The centre of the next cell; None when the scan is complete."""
        if self.done == self.total:
            return None
        row, column = divmod(int(self._order[self.done]), self._lattice.columns)
        return self._lattice.centre(column, row)

    def advance(self) -> None:
        self.done = min(self.done + 1, self.total)

    def back(self) -> None:
        self.done = max(self.done - 1, 0)
