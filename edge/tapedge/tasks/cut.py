"""`tapedge cut`: DATA as NumPy arrays, in the windows that tapedge itself would judge."""

import io
from collections import Counter
from pathlib import Path

import numpy as np

from tapedge.card.file import read_card
from tapedge.errors import ModelError, SettingsError
from tapedge.files import check_output, write_output
from tapedge.taps.dataset import choose_framing, load_taps, recordings_of
from tapedge.taps.tap import Framing

VERSION = 1


def write_arrays(
    data: Path, out: Path, model: Path | None = None, rate_hz: int | None = None, length: int | None = None
) -> list[str]:
    """Returns what was written, in a few lines. With a `model`, `rate_hz` is only that of arrays."""
    if out.suffix.lower() != ".npz":
        raise SettingsError(f"The arrays are written as an .npz, so {out} must end in that.")
    check_output(out, data, model)
    recordings = recordings_of(data, rate_hz=rate_hz)
    framing = _framing_of(model) if model else choose_framing(recordings, rate_hz, length)
    taps = load_taps(recordings, framing)
    np.savez(
        content := io.BytesIO(),
        tapedge_taps=VERSION,  # It comes first, and marks the file as ours.
        windows=taps.windows,
        labels=taps.labels,
        classes=np.array(taps.classes, str),
        targets=taps.targets(taps.classes),
        specimens=taps.specimens,
        groups=taps.groups,
        sources=taps.sources,
        positions_mm=taps.positions,
        simulated=taps.from_simulation,
        rate_hz=framing.rate_hz,
        lead=framing.lead,
    )
    write_output(out, content.getvalue())
    counts = Counter(taps.labels.tolist()).most_common()
    return [
        *(f"{count:,} taps {f'of {label!r}' if label else 'with no label'}" for label, count in counts),
        f"Wrote {out}: {len(taps):,} windows of {framing.length:,} samples at {framing.rate_hz:,} Hz.",
    ]


def _framing_of(model: Path) -> Framing:
    if (card := read_card(model)) is None or card.kind == "images":
        raise ModelError(f"{model} has no card that says how taps are cut; give --rate and --window instead.")
    return card.framing
