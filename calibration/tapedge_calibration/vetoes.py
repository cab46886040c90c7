"""Vetoes: second opinions that a tap must get past before it is green.

A limiter or a rumble can make a defect sound good to a model that never heard either, and an early second hit
hides in the ringing. So the calibration taps are changed in those ways, and each way gets a linear
discriminant. Vetoes need no model, and can only withhold green.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.judging.outputs import measured
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import TapSet
from tapedge_calibration import augmentations
from tapedge_calibration.probes import Fitted, Moments, cross_fitted, discriminant

COPIES = 400
"""Of each kind. A few taps are each changed several times, and of many only some."""
TWO_HITS = "two hits"
Change = Callable[[Array, Framing, np.random.Generator], Array]


def fit_vetoes(taps: TapSet, evidence: Array, sound: Array, folds: Array) -> dict[str, Fitted]:
    """By what each stops. evidence: (features, n). sound: (n,) true for sound taps, false for defects."""
    rng = np.random.default_rng(0)

    def changed(members: Array, change: Change) -> tuple[Array, Array]:
        rows = np.resize(rng.permutation(np.flatnonzero(members)), COPIES)
        return measured(change(taps.windows[rows], taps.framing, rng), taps.framing)["evidence"], folds[rows]

    threats: list[tuple[str, Array, Change]] = [
        ("a defect", ~sound, augmentations.jittered),
        ("a defect heard through a limiter", ~sound, augmentations.limited),
        ("a defect recorded too loud", ~sound, augmentations.overdriven),
        ("a defect heard in noise", ~sound, augmentations.in_noise),
        (TWO_HITS, sound, augmentations.hit_twice),
    ]
    pairs = zip(
        changed(sound, lambda windows, *_: windows), changed(sound, augmentations.jittered), strict=True
    )
    good = Moments(*map(np.hstack, pairs))
    return {
        name: cross_fitted(
            partial(discriminant, "evidence", good, Moments(*changed(members, change))), evidence, folds
        )
        for name, members, change in threats
        if members.any()
    }
