"""Cutting each tap's clip."""

import numpy as np
import pytest

from tapedge.inspection.sources.tape import Tape


@pytest.mark.parametrize("block", [7, 1000])
def test_clips_run_from_34_ms_before_to_250_ms_after_or_the_next_tap(block):
    tape, clips, onsets = Tape(1000), [], [4, 500, 600, 9990]
    for start in range(0, 10_000, block):
        tape.append(np.arange(start, min(start + block, 10_000), dtype=np.float32))
        while onsets and onsets[0] < tape.position:
            tape.mark(onsets.pop(0), clips.append)
    tape.cut_short()
    spans = [(clip.samples[0], clip.samples[clip.onset], clip.samples[-1] + 1) for clip in clips]
    assert spans == [(0, 4, 254), (466, 500, 600), (566, 600, 850), (9956, 9990, 10_000)]
