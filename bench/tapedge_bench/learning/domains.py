"""Sources and targets for the transfer benchmarks, and the network that each source teaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.rig import simulator_data
from tapedge.rig.simulator import MATERIALS
from tapedge.taps.dataset import Recording, recordings_of
from tapedge.taps.tapset import TapSet
from tapedge_calibration.folds import split
from tapedge_training.job import TrainOptions
from tapedge_training.train.command import train_model

SIMULATED_PANELS = 3
SIMULATED_TAPS = 50
"""Of each class on each panel."""
TESTED_PANELS, TESTED_TAPS, FIRST_TESTED_SEED = 10, 8, 50
"""A simulated target is tested on many further panels, since one alone can move a gain by ten points."""
AREAS = 4


@dataclass(frozen=True)
class Task:
    """`tested` names the target's specimens that are only tested on, if it has such."""

    name: str
    source: Sequence[Recording]
    target: Sequence[Recording]
    tested: Sequence[str] = ()

    def tested_rows(self, target: TapSet, seed: int) -> Array:
        """A mask of those; or else of one specimen or area, which seeds take in turn."""
        if self.tested:
            return np.isin(target.specimens, self.tested)
        groups = split(target, AREAS).groups
        return np.asarray(groups == seed % (groups.max() + 1))


def tasks(data: Sequence[Path]) -> Iterator[Task]:
    """Targets in turn: each DATA, or the specimens of a single one, or the simulator's materials."""
    domains = {path.stem: [each for each in recordings_of(path) if each.label] for path in data}
    further: dict[str, list[Recording]] = {}
    if not data:
        for material in MATERIALS:
            panels, name = simulator_data.panels(SIMULATED_PANELS, [material]), f"simulated {material}"
            domains[name] = list(simulator_data.recordings(panels, SIMULATED_TAPS))
            panels = simulator_data.panels(TESTED_PANELS, [material], FIRST_TESTED_SEED)
            further[name] = list(simulator_data.recordings(panels, TESTED_TAPS))
    elif len(data) == 1:
        (recordings,) = domains.values()
        names = dict.fromkeys(each.specimen for each in recordings)
        domains = {name: [each for each in recordings if each.specimen == name] for name in names}
    if len(domains) < 2:
        raise DataError(
            "Transfer needs two domains: several DATA of different names, or one that names specimens."
        )
    for name, target in domains.items():
        source, tested = (
            [x for other in domains if other != name for x in domains[other]],
            further.get(name, []),
        )
        yield Task(name, source, [*target, *tested], sorted({each.specimen for each in tested}))


def some_labels(truth: Array, tested: Array, share: float, seed: int) -> Array:
    """`truth` for that share of each class's untested taps, and for one at least; -1 for all others."""
    labels, rng = np.full(len(truth), -1), np.random.default_rng(seed)
    for label in np.unique(truth) if share else ():
        rows = rng.permutation(np.flatnonzero((truth == label) & ~tested))
        labels[rows[: max(1, round(share * len(rows)))]] = label
    return labels


def source_model(task: Task, options: TrainOptions, cache: Path) -> Path:
    """What `tapedge train` makes of the source. It is kept in `cache`."""
    path = cache / f"{task.name}, {options.arch}, {options.steps}, {options.window}.tflite"
    if not path.exists():
        train_model(task.source, path, options)
    return path
