"""`tapedge train`. PyTorch is imported only once a network is needed."""

from dataclasses import replace
from pathlib import Path

from tapedge.errors import SettingsError
from tapedge.files import check_output
from tapedge.graph.card import Card
from tapedge.images.rows import lists_images
from tapedge.inspection.display import say
from tapedge.taps.dataset import Data, choose_framing, load_taps, sound_in
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import TapSet
from tapedge_calibration.folds import FOLDS
from tapedge_calibration.tap_kelm import TapKelm, candidate_sets, fit_tap_kelm, spectral_sets
from tapedge_export.head import write_with_head
from tapedge_export.kelm import check_kelm_path
from tapedge_export.network import writer_for
from tapedge_training.job import Outcome, TrainOptions, picture_path
from tapedge_training.train.picture import draw_training
from tapedge_training.validation import Validation, plan_validation

NETWORK_FOLDS = 3
MANY_TAPS = 10_000
"""From here on a fifth of the taps measures a network well enough, and folds would take hours."""


def train_model(data: Data, out: Path, options: TrainOptions) -> Outcome:
    """Trains on taps or images, validates, and writes `out`."""
    check_output(out)
    if not (isinstance(data, Path) and lists_images(data)):
        if options.crop or options.preprocess or options.arch == "rsae-kelm":
            raise SettingsError(
                "--crop, --preprocess and --arch rsae-kelm are for images, but the data is taps."
            )
        return _train_taps(data, out, options)

    from tapedge_training.train.images import train_images

    if options.window or options.steps or options.recipe != "default":
        raise SettingsError("--window, --steps and --recipe are for taps, but the data is images.")
    card = train_images(
        data, out, options.arch, options.folds, options.seed, options.crop, options.preprocess, options.sound
    )
    return Outcome(card, [("Wrote", str(out))])


def _train_taps(data: Data, out: Path, options: TrainOptions) -> Outcome:
    arch, window = _choose_arch(options.arch, out), options.window
    if arch == "kelm" and (options.steps or options.recipe != "default"):
        raise SettingsError("--steps and --recipe are for networks, but this trains a KELM.")
    framing = choose_framing(data, options.rate_hz, Framing.length if window is None else window)
    taps = load_taps(data, framing).labelled()
    taps.require_classes()
    folds = options.folds or (FOLDS if arch == "kelm" else 1 if len(taps) >= MANY_TAPS else NETWORK_FOLDS)
    validation = plan_validation(taps, folds, options.seed)
    sound = sound_in(data, taps.classes, options.sound)
    unsound = (
        () if sound else ("No class is named like 'sound'; name one with --sound, or nothing will pass.",)
    )
    draft = Card(classes=taps.classes, sound=sound, framing=taps.framing, notes=validation.notes + unsound)
    if isinstance(data, Path):
        draft = draft.model_copy(update={"equipment": equipment_of(data)})

    kelm = None
    if arch in ("kelm", "auto"):
        sets = spectral_sets(taps) if window else candidate_sets(data, taps)
        kelm = fit_tap_kelm(
            sets, taps.targets(taps.classes), validation.groups, validation.folds, options.seed
        )
        if arch == "kelm":
            return _write_kelm(kelm, taps, draft, validation, out)

    from tapedge_training.train.network import train_network_model

    for note in unsound:  # The card says it too, but only after minutes.
        say(note)
    return train_network_model(taps, draft, validation, out, replace(options, arch=arch), kelm)


def _choose_arch(arch: str | None, out: Path) -> str:
    if arch == "kelm" or (arch in (None, "auto") and out.suffix.lower() == ".npz"):
        check_kelm_path(out)
        return "kelm"
    writer_for(out)
    return arch or "densenet"


def _write_kelm(kelm: TapKelm, taps: TapSet, draft: Card, validation: Validation, out: Path) -> Outcome:
    card = write_with_head(kelm.card(draft.model_copy(update={"origin": kelm.origin}), validation.words), out)
    draw_training(picture_path(out), card.classes, taps.targets(card.classes), kelm.scores, [])
    return Outcome(card, [("Wrote", f"{out}, {picture_path(out)}")])
