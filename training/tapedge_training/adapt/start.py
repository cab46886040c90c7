"""What `adapt` starts from: the given model, the labelled taps that it knows, and those of a new material."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tapedge.card.file import read_card, with_card
from tapedge.card.form import MISS_RATE, Card, Equipment
from tapedge.engine.model import load_model
from tapedge.errors import DataError, ModelError
from tapedge.files import write_output
from tapedge.graph.kelm_file import is_closed_form
from tapedge.graph.modelfile import format_of, naming, read_model_bytes
from tapedge.graph.read import read_graph
from tapedge.inspection.judging.judge import draft_for
from tapedge.taps.copies import found_in
from tapedge.taps.dataset import Data, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import TapSet
from tapedge.terminal import say
from tapedge_calibration.folds import require_enough
from tapedge_calibration.promise import with_miss_rate
from tapedge_export.kelm import export_kelm
from tapedge_export.network import writer_for
from tapedge_export.teach import passing_classes
from tapedge_training.job import Outcome

LEAST_TAPS = 20


@dataclass(frozen=True)
class AdaptOptions:
    """As `tapedge adapt --help` describes them."""

    method: str = "head"
    steps: int | None = None
    seed: int = 0
    sound: str | None = None
    miss_rate: float | None = None
    rate_hz: int | None = None


@dataclass(frozen=True, eq=False)
class Start:
    """draft: the new card so far. `source` and `target` are the taps of `source_data` and `target_data`.

    same_classes: the model's outputs are the draft's classes. given: its card, if it also gives verdicts.
    """

    model: Path
    same_classes: bool
    given: Card | None
    draft: Card
    source: TapSet
    target: TapSet
    source_data: Data
    target_data: Data

    def given_file(self, out: Path) -> tuple[bytes, Card]:
        """The given model and its card, in the format of `out`."""
        content = read_model_bytes(self.model)
        if is_closed_form(content):
            with TemporaryDirectory() as folder:
                export_kelm(self.model, copy := Path(folder, out.name))
                content, card = copy.read_bytes(), read_card(copy)
        else:
            same_format = out.suffix.lower() == f".{format_of(content)}"
            content, card = content if same_format else writer_for(out)(read_graph(content)), self.given
        assert card
        return content, card

    def unchanged(self, out: Path, why: str) -> Outcome:
        """Writes the given model as it is, but for the format and the miss rate that were asked for."""
        content, card = self.given_file(out)
        if self.draft.miss_rate != card.miss_rate:
            with naming(self.model):
                card = with_miss_rate(card, self.draft.miss_rate)
        write_output(out, with_card(content, card))
        return Outcome(card, [("Not changed", why), ("Wrote", str(out))])


def load_start(model: Path, name: str, source: Data, target: Data, options: AdaptOptions) -> Start:
    """name: the model's, for the new card."""
    card = read_card(model)
    if card and card.kind != "taps":
        raise ModelError(f"{model} is a model of {card.kind}, but one of taps is needed here.")
    old, new = (recordings_of(data, rate_hz=options.rate_hz) for data in (source, target))
    if card and card.thresholds:
        framing = card.framing
    else:
        rate_hz = card.framing.rate_hz if card else options.rate_hz
        framing = choose_framing(old, rate_hz, draft_for(load_model(model)).framing.length)
    known = load_taps(old, framing).labelled()
    known.require_classes()
    require_enough(known)

    same = card if card and {*map(folded, card.classes)} == {*map(folded, known.classes)} else None
    classes = same.classes if same else known.classes
    sound = passing_classes(classes, options.sound or (same.sound if same else None))
    taps = load_taps(new, framing)
    if (shared := found_in(taps.windows, known.windows) & (taps.labels != "")).any():
        where = taps.sources[shared][0]
        say(f"{shared.sum():,} target taps, as in {where}, are in the source too; their labels are not used.")
        taps = replace(taps, labels=np.where(shared, "", taps.labels))
    labelled = (taps.targets(classes) >= 0).sum()
    if len(taps) < LEAST_TAPS:
        raise DataError(f"Adapting takes {LEAST_TAPS} target taps or more, but found {len(taps)}.")
    draft = Card(
        classes=classes,
        sound=sound,
        framing=framing,
        origin=f"{name}, adapted ({options.method}) to {len(taps):,} taps, {labelled:,} labelled",
        equipment=equipment_of(target) if isinstance(target, Path) else Equipment(),
        miss_rate=options.miss_rate or (card.miss_rate if card else MISS_RATE),
        **(card.model_dump(include={"scaling", "level", "simulated"}) if card else {}),
    )
    given = same if same and same.thresholds and np.array_equal(same.is_sound, draft.is_sound) else None
    return Start(model, same is not None, given, draft, known, taps, old, new)
