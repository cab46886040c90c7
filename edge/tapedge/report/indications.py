"""Indications: patches of defect cells that touch at a side or a corner, and how large their flaws are.

As in ultrasonic testing, a flaw's edge is put at half amplitude: half-way from the sound cells' response
to the flaw's own. The response is the log-odds of a defect, and both levels are medians.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import median

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.scan import Lattice
from tapedge.taps.outlines import Outline, depths_mm, shapes_of

Cell = tuple[int, int]
"""(column, row)."""

_SURE = math.log(99)  # log-odds of 99%
_WEAK = math.log(19)  # of 95%
_PLATEAU = 25  # cells; a smaller patch is all edge, so it has no plateau to take half of


@dataclass(frozen=True)
class Indication:
    """`x_mm` and `y_mm` are the middle of the box that holds it; `label` is its most common class.

    `area_mm2` is the best estimate of the flaw's area, and `called_mm2` that of `cells`, its defect cells.
    `peak` is the highest probability of a defect in it, if a model gave any.
    `weak`: only a model called it, and at under 95%, as where a sound panel rings loudest; or no cell is red.
    `cells` are then the unsure ones that it was found by.
    """

    number: int
    label: str
    x_mm: float
    y_mm: float
    width_mm: float
    height_mm: float
    area_mm2: float
    called_mm2: float
    peak: float | None
    weak: bool
    cells: list[Cell] = field(repr=False)


def find_indications(
    lattice: Lattice, defects: Array, undecided: Array, odds: Array, labels: Array, names: Sequence[str]
) -> list[Indication]:
    """Numbered from the top of the map. Each array is (rows, columns).

    `odds` are the log-odds of a defect, NaN where no model gave them. `labels` are indices of `names`.
    """
    found: list[Indication] = []
    suspect, leaning = defects | undecided, undecided & (odds > 0)
    background = float(np.median(odds[odds < 0])) if (odds < 0).any() else -math.inf
    for patch in _patches(defects | (leaning & _backed(odds)), defects | leaning):
        red = [(column, row) for column, row in patch if defects[row, column]]
        cells = red or patch
        ((label, _),) = Counter(labels.item(row, column) for column, row in cells).most_common(1)
        strengths = {(column, row): odds.item(row, column) for column, row in patch}
        known = [each for each in strengths.values() if not math.isnan(each)]
        peak, scored = max(known, default=None), not any(math.isnan(strengths[cell]) for cell in cells)
        least = min((median(known) + background) / 2, _SURE) if len(known) >= _PLATEAU else -math.inf
        sized = {cell for cell, strength in strengths.items() if not strength < least}
        sized |= {(column, row) for column, row in _gaps(sized) if suspect[row, column]}

        columns, rows = zip(*patch, strict=True)
        left, top = lattice.corner(min(columns), min(rows))
        right, bottom = lattice.corner(max(columns) + 1, max(rows) + 1)
        found.append(
            Indication(
                len(found) + 1,
                names[label],
                round((left + right) / 2, 6),
                round((top + bottom) / 2, 6),
                round(right - left, 6),
                round(bottom - top, 6),
                _area(lattice, sized),
                _area(lattice, red),
                None if peak is None else 1 / (1 + math.exp(-peak)),
                not red or (scored and peak is not None and peak < _WEAK),
                cells,
            )
        )
    return found


def _backed(odds: Array) -> Array:
    """The cells that lean to defect together with their neighbours, of which at least three must."""
    rows, columns = odds.shape
    padded = np.pad(np.nan_to_num(odds), 1)
    around = [
        padded[row : row + rows, column : column + columns] for row, column in product(range(3), repeat=2)
    ]
    return np.asarray((sum(around) > 0) & (sum(each > 0 for each in around) > 3))


def _area(lattice: Lattice, cells: Iterable[Cell]) -> float:
    return round(math.fsum(lattice.areas_mm2.item(row, column) for column, row in cells), 6)


def _gaps(cells: set[Cell]) -> set[Cell]:
    """Those that lie between two of `cells`, in a row or in a column."""
    across = {(column + 1, row) for column, row in cells if (column + 2, row) in cells}
    return across | {(column, row + 1) for column, row in cells if (column, row + 2) in cells}


def _patches(seeds: Array, mask: Array) -> Iterator[list[Cell]]:
    """A flood fill of `mask`. SciPy's would add its import, seconds on a Pi, to every scan."""
    left = {(column, row) for row, column in np.argwhere(mask).tolist()}
    for seed in ((column, row) for row, column in np.argwhere(seeds).tolist()):
        if seed in left:
            left.remove(seed)
            patch = [seed]
            for column, row in patch:
                beside = left.intersection(product(range(column - 1, column + 2), range(row - 1, row + 2)))
                left -= beside
                patch += sorted(beside)
            yield patch


@dataclass(frozen=True)
class Comparison:
    """A known defect, and the indications that have a cell within it."""

    outline: Outline
    found: list[Indication]

    @property
    def area_mm2(self) -> float:
        return sum(indication.area_mm2 for indication in self.found)

    @property
    def area_error(self) -> float:
        return self.area_mm2 / self.outline.area_mm2 - 1


def compare(
    lattice: Lattice, indications: Sequence[Indication], outlines: Sequence[Outline]
) -> list[Comparison]:
    rows = [(*lattice.centre(*cell), index) for index, each in enumerate(indications) for cell in each.cells]
    x_mm, y_mm, owners = np.array(rows, float).reshape(-1, 3).T
    return [
        Comparison(
            outline, [indications[int(i)] for i in np.unique(owners[depths_mm(shape, x_mm, y_mm) >= 0])]
        )
        for outline, shape in zip(outlines, shapes_of(outlines).T, strict=True)
    ]
