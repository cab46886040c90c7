"""The coin-tap authors' `Coin_tap_data_*.pkl` files (zenodo.org/records/14977732) as DATA."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapedge.errors import DataError
from tapedge.taps.dataset import Recording
from tapedge.taps.folders import files_under
from tapedge_training.authors.pickles import load_pickle

CLASSES = (
    "normal",
    "large cavity",
    "bubble cavity",
    "large top disbond",
    "bubble top disbond",
    "large bottom disbond",
    "bubble bottom disbond",
)
"""By the authors' label, which is also the order of their networks' outputs."""


def recordings(path: Path) -> Iterator[Recording]:
    """The taps in a file, or in all the files of a folder."""
    for file in files_under(path) if path.is_dir() else [path]:
        if file.suffix.lower() == ".pkl":
            yield from _read(file)


def _read(file: Path) -> Iterator[Recording]:
    where = str(file)
    try:
        for material, specimens in load_pickle(file).items():
            for specimen, taps in specimens.items():
                name = f"{material} {specimen}"
                # One block a specimen, at half the pickle's size, which the system takes back whole.
                samples = np.empty((len(taps), taps[0]["data"].size if taps else 0), np.float32)
                for index, tap in enumerate(taps):
                    where = f"{file} {name} tap {index + 1}"
                    with np.errstate(over="ignore", invalid="ignore"):  # Loading reports what is not finite.
                        samples[index] = tap["data"].ravel()
                    x, y = tap["xy"]
                    label = CLASSES[range(len(CLASSES)).index(tap["label"])]
                    yield Recording(where, label, name, (float(x), float(y)), samples=samples[index])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{where} is not the coin-tap data: expected materials, then specimens, then taps with "
            f"'xy', 'data' of one length, and a 'label' of 0 to {len(CLASSES) - 1}."
        ) from error
