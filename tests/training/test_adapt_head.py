"""Features are made up: two classes that lie apart along the first, on specimens that each have an offset."""

import numpy as np
import pytest

from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet
from tapedge_calibration.tap_kelm import FeatureSet
from tapedge_training.adapt.head import Fit, fit_source, move

LABELS = np.arange(80) % 2
UNKNOWN = np.full(80, -1)


def specimens(*offsets):
    noise = np.random.default_rng(len(offsets)).normal(0, 0.1, (len(offsets), 80, 4))
    noise[:, :, 0] += 2 * LABELS + np.array(offsets)[:, None]
    names = np.repeat(range(len(offsets)), 80)
    taps = TapSet.of([Tap(np.ones(64))] * len(names), Framing(length=64, lead=0), "", specimens=names)
    return FeatureSet("made up", taps, noise.reshape(-1, 4))


@pytest.fixture(scope="module")
def source():
    return fit_source(specimens(-0.3, 0, 0.3), np.tile(LABELS, 3))


def test_the_source_follows_a_target_that_lies_far_off(source):
    head = move(source, specimens(3), UNKNOWN, [0])
    assert head.fit == Fit.MIXED
    assert (head.guesses() == LABELS).all()
    assert (source.kelm.scores(head.features.values).argmax(1) == LABELS).mean() < 0.6


def test_a_target_like_any_specimen_of_the_source_moves_nothing(source):
    head = move(source, specimens(0.25), UNKNOWN, [0])
    assert head.fit == Fit.MIXED
    assert head.kelm.mean == pytest.approx(source.kelm.mean)


def test_labels_of_sound_taps_alone_are_not_learnt_from(source):
    head = move(source, specimens(3), np.where(LABELS, -1, 0), [0])
    assert len(head.kelm.centres) == len(source.kelm.centres)
