"""How well and how quickly `tapedge teach` learns a specimen from a few taps on each of its other spots.

    python -m tapedge_bench.learning.teaching MODEL DATA [--taps 5]

Each specimen of DATA needs four spots or more of every class; a recording of many taps is a spot.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from tapedge.taps.dataset import Recording, load_taps, recordings_of
from tapedge.taps.features import tap_features
from tapedge.taps.tapset import TapSet
from tapedge_bench.learning.accuracy import Judged, Split, judge_all, name_of, print_rates
from tapedge_bench.timing import back_to_back, medians
from tapedge_calibration.folds import turns_of
from tapedge_calibration.tap_kelm import KINDS
from tapedge_export.teach import load_pupil, teach

TIMED_TAPS = 200


def splits_by_spot(recordings: Sequence[Recording]) -> Iterator[Split]:
    """Within each specimen, the first spot of every class is left out, then the second, and so on."""
    for specimen in dict.fromkeys(each.specimen for each in recordings):
        own = [each for each in recordings if each.specimen == specimen]
        turns = turns_of(np.array([each.label for each in own]), np.array([each.place for each in own]))
        for turn in np.unique(turns):
            yield list(compress(own, turns != turn)), list(compress(own, turns == turn))


def first_taps(taps: TapSet, count: int) -> TapSet:
    """The first `count` of each spot."""
    return taps[
        np.concatenate([np.flatnonzero(taps.spots == spot)[:count] for spot in dict.fromkeys(taps.spots)])
    ]


def main(model: Path, data: Path, taps: int = 5) -> None:
    recordings = [each for each in recordings_of(data) if each.label]
    judged: Judged = []
    chosen = Counter[str]()
    with TemporaryDirectory() as folder:
        out = Path(folder, f"taught{model.suffix}")
        pupil = load_pupil(model, out)
        loaded = load_taps(recordings, pupil.card.framing)
        for known, unseen in splits_by_spot(recordings):
            lesson = loaded[np.isin(loaded.spots, [each.place for each in known])]
            card = teach(pupil, first_taps(lesson, taps), out)
            chosen[name_of(card)] += 1
            judged += judge_all(out, unseen)
        print_rates(card, judged, chosen)

        spots = len(np.unique(loaded.spots))
        lesson = first_taps(loaded, -(-TIMED_TAPS // spots))
        lesson = lesson[np.linspace(0, len(lesson) - 1, min(TIMED_TAPS, len(lesson))).astype(int)]
        start = time.perf_counter()
        teach(pupil, lesson, out)
        print(f"Teaching {len(lesson)} taps, to the written file: {time.perf_counter() - start:.2f} s")
    for length, kind in product((2048, 8192), (KINDS[0], KINDS[-1])):
        window = np.resize(lesson.windows[0], (1, length))
        times = back_to_back({kind: partial(tap_features, window, lesson.framing.rate_hz, kind)}, 0.1)
        print(f"{kind} of {length} samples: {medians(times)[kind]:.0f} µs")


if __name__ == "__main__":
    typer.run(main)
