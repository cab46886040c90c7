"""Taps, cut and scaled for a model that was trained elsewhere."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.card.form import Card
from tapedge.engine.model import load_model
from tapedge.errors import ModelError, SettingsError
from tapedge.graph.modelfile import naming, read_model_bytes
from tapedge.graph.read import read_listing
from tapedge.inspection.judging.judge import draft_for
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tap import scale_windows
from tapedge.taps.tapset import TapSet, require_classes
from tapedge_calibration.options import Options

LEAST_DENSE_WINDOW = 512
"""A model with no convolution or recurrence, and fewer inputs than this, is taken for one of features."""
SLIDING = ("CONV", "STFT", "DFT", "RFFT", "GRU", "LSTM", "RNN")


class TapExamples:
    """`draft` is the card to fit, and `labels` (n,) has "" for a tap with none."""

    def __init__(self, path: Path, old: Card | None, data: Path, options: Options, labelled: bool) -> None:
        """With `labelled`, only such taps are read, and they must be of two classes or more."""
        if options.mean or options.std:
            raise SettingsError("--mean and --std are for images, but the data is taps.")
        recordings = recordings_of(data, rate_hz=options.rate_hz)
        if labelled:
            recordings = [recording for recording in recordings if recording.label]
            require_classes([each.label for each in recordings], [each.where for each in recordings])
        if old is None:
            _require_audio_input(path, recordings, options)
        model = load_model(path)
        draft = old or draft_for(model)
        framing = draft.framing
        if not old or options.rate_hz not in (None, framing.rate_hz):
            framing = choose_framing(recordings, options.rate_hz, framing.length)
        self.model, self.taps = model, load_taps(recordings, framing)
        self.labels = self.taps.labels
        self.draft = draft.changed(
            origin=draft.origin or f"{path.name}, trained elsewhere",
            equipment=draft.equipment.changed(**equipment_of(data).model_dump(exclude_none=True)),
            framing=framing,
            scaling=options.scaling or draft.scaling,
            level=options.level or draft.level,
            notes=() if draft.thresholds else draft.notes,
        )

    def inputs(self, rows: Array | int) -> Floats:
        return scale_windows(self.taps.windows[rows], self.draft.scaling, self.draft.level)

    def scored(self) -> tuple[Array, TapSet]:
        """The labelled taps, after their scores."""
        known = np.flatnonzero(self.labels != "")
        return np.array([self.model.logits(self.inputs(row)) for row in known.tolist()]), self.taps[known]


def _require_audio_input(path: Path, recordings: Sequence[Recording], options: Options) -> None:
    content = read_model_bytes(path)
    with naming(path):
        listing = read_listing(content)
    count = prod(listing.input_shape)
    slides = any(word in operator.kind.upper() for operator in listing.operators for word in SLIDING)
    if sum(size > 1 for size in listing.input_shape) > 1:
        takes = f"an input of shape {listing.input_shape}, such as a spectrogram or several channels"
    elif slides or count >= LEAST_DENSE_WINDOW:
        return
    elif choose_framing(recordings, options.rate_hz).length != count:
        takes = f"{count} values into no convolution, such as MFCCs or other features"
    else:
        return
    raise ModelError(
        f"{path} takes {takes}, but a tap is one channel of raw samples, and the file does not say how "
        "to get from one to the other. Make that front end the model's first layers and export it again "
        "(docs/export.md shows how), or train a model of taps with `tapedge train`. "
        "To quantise it as it is, give `tapedge export` a .npy of its inputs."
    )
