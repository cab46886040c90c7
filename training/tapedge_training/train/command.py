"""`tapedge train`. PyTorch is imported only once a network is needed."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tapedge.card.form import Card
from tapedge.errors import SettingsError
from tapedge.files import check_output
from tapedge.images.rows import lists_images
from tapedge.inspection.log.dataset import sound_in
from tapedge.taps.dataset import Data, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tapset import TapSet
from tapedge.terminal import say
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import FOLDS, Split, balanced_error, require_enough, split
from tapedge_calibration.longer_window import lengthened
from tapedge_calibration.tap_model import TapModel, fit_in_best_window
from tapedge_export.kelm import check_kelm_path, is_npz, write_tap_model
from tapedge_training.job import Outcome, TrainOptions, float_path, picture_path
from tapedge_training.train.picture import draw_training

NETWORK_TAPS, NETWORK_SPOTS = 2000, 1000
"""With no more taps than this, or fewer spots, a network learns the specimens, and `auto` tries none."""
ROOM = 0.03
"""The least balanced error of the closed-form model that leaves a network something to win."""


def train_model(data: Data, out: Path, options: TrainOptions) -> Outcome:
    """Trains on taps or images, validates, and writes `out`."""
    check_output(out, data if isinstance(data, Path) else None)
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
        data,
        out,
        options.arch,
        options.folds,
        options.seed,
        options.crop,
        options.preprocess,
        options.sound,
        options.miss_rate,
    )
    return Outcome(card, [("Wrote", str(out))])


def _train_taps(data: Data, out: Path, options: TrainOptions) -> Outcome:
    arch = _choose_arch(options, out)
    for side in (picture_path(out), *([] if arch == "kelm" else [float_path(out)])):
        check_output(side)
    listed = data if options.rate_hz is None else recordings_of(data, rate_hz=options.rate_hz)
    taps = load_taps(listed, choose_framing(listed, options.rate_hz, options.window)).labelled()
    taps.require_classes()
    require_enough(taps)
    sound = sound_in(data, taps.classes, options.sound)
    unsound = (
        () if sound else ("No class is named like 'sound'; name one with --sound, or nothing will pass.",)
    )
    draft = Card(classes=taps.classes, sound=sound, miss_rate=options.miss_rate, notes=unsound)
    if isinstance(data, Path):
        draft = draft.changed(equipment=equipment_of(data))

    if arch not in ("auto", "kelm"):
        from tapedge_training.train.network import train_network_model

        for note in unsound:  # The card says it too, but only after minutes.
            say(note)
        return train_network_model(taps, draft, out, replace(options, arch=arch))

    parts = split(taps, options.folds or FOLDS, options.seed)
    longer = None if options.window else lengthened(listed, taps)
    model, windows = fit_in_best_window([taps, *([longer] if longer else [])], draft, parts, options.seed)
    tried = []
    if arch == "auto" and _network_may_win(taps, model):
        from tapedge_training.train.network import network_if_better

        found = network_if_better(taps, draft, out, options, model.fit.scores)
        if isinstance(found, Outcome):
            return found
        tried = [("Compared", found)]
    outcome = _write_closed_form(model, windows, draft, parts, out)
    return replace(outcome, findings=tried + outcome.findings)


def _choose_arch(options: TrainOptions, out: Path) -> str:
    """`auto` only where a network could be written. Asking how a network is trained asks for one."""
    for_network = options.steps or options.recipe != "default"
    if options.arch == "kelm" or (options.arch in (None, "auto") and is_npz(out)):
        check_kelm_path(out)
        if for_network:
            raise SettingsError("--steps and --recipe are for networks, but this trains a closed-form model.")
        return "kelm"
    if (arch := options.arch or ("densenet" if for_network else "auto")) == "auto":
        check_kelm_path(out)
    else:
        from tapedge_export.network import writer_for

        writer_for(out)
    return arch


def _network_may_win(taps: TapSet, model: TapModel) -> bool:
    held = np.isfinite(model.fit.scores).all(1)
    error = balanced_error(model.fit.scores[held].argmax(1), taps.targets(taps.classes)[held])
    if len(taps) <= NETWORK_TAPS or len(np.unique(taps.spots)) < NETWORK_SPOTS or error < ROOM:
        return False
    if not (installed := find_spec("torch") is not None):
        say("A network might do better on this much data, but it needs PyTorch: install tapedge[train].")
    return installed


def _write_closed_form(model: TapModel, taps: TapSet, draft: Card, parts: Split, out: Path) -> Outcome:
    origin = f"closed form, fitted to {len(taps):,} taps: {model}"
    draft = model.draft(draft).changed(origin=origin, notes=parts.notes + draft.notes)
    card = write_tap_model(model, fit_card(draft, model.fit.scores, taps, parts.words), out)
    draw_training(picture_path(out), card, taps.targets(card.classes), model.fit.scores, [])
    return Outcome(card, [("Wrote", f"{out}, {picture_path(out)}")])
