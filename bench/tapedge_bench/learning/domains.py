"""Sources and targets for the transfer benchmarks, and the network that each source teaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.graph.card import Card
from tapedge.rig import simulator_data
from tapedge.rig.simulator import MATERIALS
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import turns_of
from tapedge_training.adapt.start import Start
from tapedge_training.optimise.recipes import Recipe
from tapedge_training.optimise.trainer import SCALING, Examples, Run, predict, train_network
from tapedge_training.validation import plan_validation

SIMULATED_PANELS = 3
SIMULATED_TAPS = 50
"""Of each class on each panel."""
AREAS = 4


@dataclass(frozen=True)
class Task:
    name: str
    source: Sequence[Recording]
    target: Sequence[Recording]


def tasks(data: Sequence[Path]) -> Iterator[Task]:
    """Targets in turn: each DATA, or the specimens of a single one, or the simulator's materials."""
    domains = {path.stem: [each for each in recordings_of(path) if each.label] for path in data}
    if not data:
        for material in MATERIALS:
            panels = simulator_data.panels(SIMULATED_PANELS, [material])
            domains[f"simulated {material}"] = list(simulator_data.recordings(panels, SIMULATED_TAPS))
    elif len(data) == 1:
        (recordings,) = domains.values()
        names = dict.fromkeys(each.specimen for each in recordings)
        domains = {name: [each for each in recordings if each.specimen == name] for name in names}
    if len(domains) < 2:
        raise DataError(
            "Transfer needs two domains: several DATA of different names, or one that names specimens."
        )
    for name, target in domains.items():
        yield Task(name, [each for other in domains if other != name for each in domains[other]], target)


def tested_rows(target: TapSet, seed: int) -> Array:
    """A mask of one specimen if there are several, else of one area. Seeds take them in turn."""
    specimens, numbers = np.unique(target.specimens, return_inverse=True)
    if len(specimens) > 1:
        return np.asarray(numbers == seed % len(specimens))
    areas = turns_of(target.targets(target.classes), target.spots) % AREAS
    return np.asarray(areas == seed % (areas.max() + 1))


def train_source(task: Task, steps: int, cache: Path | None) -> tuple[Start, Card]:
    """A DenseNet on all source taps, and its card, from a twin that was kept from some of their specimens."""
    taps = load_taps(task.source, choose_framing(task.source))
    draft = Card(
        classes=taps.classes, sound=sound_classes(taps.classes), framing=taps.framing, scaling=SCALING
    )
    examples, validation = Examples.of(taps.windows, taps.targets(taps.classes)), plan_validation(taps, 1, 0)
    ((train, test),) = validation.folds
    twin, network = (
        train_network(
            "densenet", rows, len(taps.classes), Recipe(steps), Run(folder=cache), draft.sound_numbers
        )[0]
        for rows in (examples[train], examples)
    )
    card = fit_card(draft, predict(twin, examples[test]), taps[test], validation.words, like=taps)
    assert card.measured
    return Start(network, draft, taps, 1 - card.measured.balanced_accuracy), card
