"""How well and how quickly `tapedge teach` learns a specimen from a few taps on each of its other spots.

    python -m tapedge_bench.learning.teaching MODEL DATA [--taps 5]

Each specimen of DATA needs four spots or more of every class; a recording of many taps is a spot.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from tapedge.taps.dataset import Recording, load_taps, recordings_of
from tapedge.taps.tapset import TapSet
from tapedge_bench.learning.accuracy import Judged, Split, judge_all, name_of, print_rates
from tapedge_export.teach import load_base, teach

TIMED_TAPS = 200


def splits_by_spot(recordings: Sequence[Recording]) -> Iterator[Split]:
    """Within each specimen, the first spot of every class is left out, then the second, and so on."""
    for specimen in dict.fromkeys(each.specimen for each in recordings):
        own = [each for each in recordings if each.specimen == specimen]
        labels = {each.label for each in own}
        spots = {label: [*dict.fromkeys(x.place for x in own if x.label == label)] for label in labels}
        turns = np.array([spots[each.label].index(each.place) for each in own])
        for turn in np.unique(turns):
            yield list(compress(own, turns != turn)), list(compress(own, turns == turn))


def first_taps(taps: TapSet, count: int) -> TapSet:
    """The first `count` of each spot."""
    return taps[
        np.concatenate([np.flatnonzero(taps.spots == spot)[:count] for spot in dict.fromkeys(taps.spots)])
    ]


def main(model: Path, data: Path, taps: int = 5) -> None:
    recordings = [each for each in recordings_of(data) if each.label]
    rows, chosen = defaultdict[str, Judged](list), Counter[str]()
    with TemporaryDirectory() as folder:
        out = Path(folder, f"taught{model.suffix}")
        base = load_base(model, out)
        loaded = load_taps(recordings, base.framing)
        for known, unseen in splits_by_spot(recordings):
            lesson = loaded[np.isin(loaded.spots, [each.place for each in known])]
            out.unlink(missing_ok=True)
            card = teach(base, first_taps(lesson, taps), out)
            chosen[name_of(card)] += 1
            judge_all(out, unseen, rows)
        print_rates(card, rows, chosen)

        spots = len(np.unique(loaded.spots))
        lesson = first_taps(loaded, -(-TIMED_TAPS // spots))
        lesson = lesson[np.linspace(0, len(lesson) - 1, min(TIMED_TAPS, len(lesson))).astype(int)]
        out.unlink()
        start = time.perf_counter()
        teach(base, lesson, out)
        print(f"Teaching {len(lesson)} taps, to the written file: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    typer.run(main)
