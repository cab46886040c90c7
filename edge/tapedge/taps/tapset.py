"""Many taps in memory, with their labels and where they came from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tap import Framing, Tap

MAX_CLASSES = 1000
MAX_NAME = 200
SOUND_NAMES = re.compile(
    r"sound|good|normal|ok|intact|healthy|solid|bonded|tight|pass|flawless"
    r"|no[-_ ]?(flaw|defect)|defect[-_ ]free"
)


@dataclass(frozen=True, eq=False)
class TapSet:
    """Every array has one entry a tap. Names are string arrays, empty where unknown.

    wide: (taps, spare + length + spare). positions: (taps, 2) in mm. noise, missing: as in `Tap`.
    sources: the recording. spots: the place tapped, which is the recording unless the data says more.
    named_spots: the spot's name where the data gives one. Taps are in the order of their table or folder.
    Unknown positions and noise are NaN.
    """

    framing: Framing
    wide: Floats
    labels: Array
    specimens: Array
    spots: Array
    sources: Array
    positions: Array
    noise: Array
    missing: Array
    from_simulation: Array
    named_spots: Array

    @staticmethod
    def of(
        taps: Sequence[Tap],
        framing: Framing,
        labels: Sequence[str] | Array | str,
        *,
        specimens: Sequence[str] | Array | str = "",
        spots: Sequence[str] | Array | None = None,
    ) -> "TapSet":
        """Taps that were just recorded or simulated. Without `spots`, each is a spot of its own."""

        def each(names: Sequence[str] | Array | str) -> Array:
            return np.broadcast_to(np.asarray(names, str), len(taps))

        places = each(np.arange(len(taps)) if spots is None else spots)
        return TapSet(
            framing,
            np.array([tap.window for tap in taps], np.float32).reshape(len(taps), framing.length),
            each(labels),
            each(specimens),
            places,
            places,
            np.full((len(taps), 2), np.nan),
            np.array([tap.noise for tap in taps], float),
            np.array([tap.missing for tap in taps], int),
            np.array([tap.simulated for tap in taps], bool),
            each("") if spots is None else places,
        )

    @staticmethod
    def join(parts: Sequence["TapSet"]) -> "TapSet":
        """The parts must share one framing and spare."""
        return TapSet(
            parts[0].framing, *(np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS)
        )

    def __len__(self) -> int:
        return len(self.wide)

    def __getitem__(self, chosen: Array | slice | list[int]) -> "TapSet":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _ARRAYS})

    def __iter__(self) -> Iterator[Tap]:
        for window, noise, missing, simulated in zip(
            self.windows,
            self.noise.tolist(),
            self.missing.tolist(),
            self.from_simulation.tolist(),
            strict=True,
        ):
            yield Tap(window, noise=None if np.isnan(noise) else noise, missing=missing, simulated=simulated)

    @property
    def spare(self) -> int:
        return int(self.wide.shape[1] - self.framing.length) // 2

    @property
    def windows(self) -> Floats:
        """(taps, length), a view of `wide`."""
        return self.wide[:, self.spare : self.spare + self.framing.length]

    @property
    def simulated(self) -> bool:
        return bool(self.from_simulation.any())

    @property
    def classes(self) -> tuple[str, ...]:
        return classes_of(self.labels.tolist())

    @property
    def grouped_by(self) -> str:
        """What `groups` are, and so what a validation that leaves them out has shown."""
        return "specimen" if len(set(self.specimens.tolist()) - {""}) > 1 else "recording"

    @property
    def groups(self) -> Array:
        """Taps of one group are near copies: keep them on one side of any split."""
        if self.grouped_by == "recording":
            return self.spots
        return np.where(self.specimens == "", self.spots, self.specimens)

    def labelled(self) -> "TapSet":
        known = self.labels != ""
        return self if known.all() else self[known]

    def targets(self, classes: Sequence[str]) -> Array:
        return targets_of(self.labels, classes)

    def require_classes(self) -> None:
        require_classes(self.labels.tolist(), self.sources.tolist())


_ARRAYS = [field.name for field in fields(TapSet) if field.name != "framing"]


def classes_of(labels: Iterable[str]) -> tuple[str, ...]:
    """The labels in use: sound ones first, then in alphabetical order."""
    return tuple(
        sorted(set(labels) - {""}, key=lambda name: (not SOUND_NAMES.fullmatch(folded(name)), folded(name)))
    )


def targets_of(labels: Sequence[str] | Array, classes: Sequence[str]) -> Array:
    """Each label's index in `classes`, whatever its case; -1 for unlabelled."""
    index = {folded(name): number for number, name in enumerate(classes)} | {"": -1}
    names, inverse = np.unique(np.asarray(labels, str), return_inverse=True)
    if unknown := [name for name in names.tolist() if folded(name) not in index]:
        raise DataError(f"The data has the label {unknown[0]!r}, but the classes are {', '.join(classes)}.")
    return np.array([index[folded(name)] for name in names.tolist()], int)[inverse]


def require_classes(labels: Sequence[str], sources: Sequence[str]) -> None:
    """Refuses data that no classifier can be fitted to."""
    classes = classes_of(labels)
    if len(classes) > MAX_CLASSES:
        raise DataError(f"The data has {len(classes):,} different labels; the limit is {MAX_CLASSES:,}.")
    if odd := [name for name in classes if not name.isprintable() or len(name) > MAX_NAME]:
        where = sources[list(labels).index(odd[0])]
        raise DataError(f"{where}: a label is up to {MAX_NAME} printable characters, not {odd[0][:60]!r}.")
    if not classes:
        raise DataError(
            "At least two classes are needed, but nothing has a label. Labels come from a table's label "
            "column, a subfolder for each class or, in a log, the spots that were set with tapedge serve."
        )
    if len(classes) < 2:
        raise DataError(
            f"At least two classes are needed, but of the files from {sources[0]} to {sources[-1]} "
            f"every labelled one is {classes[0]!r}."
        )


def sound_classes(classes: Sequence[str], chosen: str | Sequence[str] | None = None) -> tuple[str, ...]:
    """The classes that may pass: those `chosen` (a list, or names with commas), else those named like it."""
    sound = tuple(name for name in classes if SOUND_NAMES.fullmatch(folded(name)))
    if chosen:
        wanted = {folded(name) for name in (chosen.split(",") if isinstance(chosen, str) else chosen)}
        if unknown := wanted - {folded(name) for name in classes}:
            raise DataError(
                f"The sound class {unknown.pop()!r} is not among the classes {', '.join(classes)}."
            )
        sound = tuple(name for name in classes if folded(name) in wanted)
    if len(sound) == len(classes) > 1:
        raise DataError(f"All of {', '.join(classes)} count as sound, but one must be a defect; see --sound.")
    return sound
