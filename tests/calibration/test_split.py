from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tapedge.errors import DataError
from tapedge.taps.dataset import load_taps
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet
from tapedge_calibration.flaws import flaws_of
from tapedge_calibration.folds import require_enough, split

LABELS = np.repeat(["sound", "cracked"], 24)
ROWS = np.arange(48)


def taps(specimens="", spots=None, labels=LABELS):
    window = Tap(np.ones(64, np.float32))
    return TapSet.of([window] * 48, Framing(length=64, lead=0), labels, specimens=specimens, spots=spots)


@pytest.mark.parametrize("folds", [1, 3])
def test_no_specimen_is_on_both_sides(folds):
    data = taps(specimens=ROWS // 8)
    validation = split(data, folds, seed=0)
    assert (len(validation.folds), validation.notes) == (folds, ())
    for train, test in validation.folds:
        assert not set(data.specimens[train]) & set(data.specimens[test])
        assert set(data.labels[train]) == set(data.labels[test]) == {"sound", "cracked"}


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (taps(spots=ROWS // 4), "names none"),
        (taps(np.minimum(ROWS // 8, 3), ROWS // 4), "'cracked' has fewer than two"),
        (taps(spots=ROWS // 24), "names none"),
    ],
)
def test_it_says_when_specimens_cannot_be_left_out(data, why):
    validation = split(data, 3, seed=0)
    assert "runs of neighbouring files" in validation.words and why in validation.notes[0]
    assert all(set(data.labels[train]) == {"sound", "cracked"} for train, _ in validation.folds)


def test_runs_follow_the_files_names_and_keep_recordings_whole():
    order = np.random.default_rng(0).permutation(48)
    data = taps(spots=[f"tap{number // 2}.wav" for number in order], labels=LABELS[order])
    runs = split(data).groups[order.argsort()].reshape(2, 12, 2)
    assert (np.diff(runs, axis=1) >= 0).all() and (runs[..., 0] == runs[..., 1]).all()
    assert set(runs[0].ravel()) == set(runs[1].ravel()) == set(range(5))


def test_a_stray_label_is_named():
    with pytest.raises(DataError, match=r"'craked' has 1 .*47"):
        require_enough(taps(labels=[*LABELS[:-1], "craked"]))


def count(data):
    return flaws_of(data, data.labels != "sound").max()


def test_a_flaw_is_a_label_on_a_specimen_or_else_a_recording():
    recordings = replace(taps(spots=ROWS // 3), named_spots=np.full(48, ""))
    assert count(recordings) == 8
    assert count(replace(recordings, specimens=np.full(48, "A"))) == 1
    assert count(taps("A", spots=ROWS // 3)) == 8
    assert count(taps(ROWS % 2, labels=np.repeat(["sound", "crack", "void"], 16))) == 4


@pytest.mark.parametrize(
    ("picture", "flaws"),
    [
        ("xx....../.x....../..x...xx/......../......../x.......", 3),
        ("xxxxxxxx/" * 5 + "xxxxxxxx", 1),
        ("xx..x" + "." * 42 + "x", 3),
    ],
)
def test_positions_split_a_flaw_only_where_other_taps_lie_between(picture, flaws):
    cells = [(x, y, cell) for y, row in enumerate(picture.split("/")) for x, cell in enumerate(row)]
    data = taps("A", ROWS, ["crack" if cell == "x" else "sound" for *_, cell in cells])
    assert count(replace(data, positions=np.array([cell[:2] for cell in cells], float))) == flaws


@pytest.mark.usefixtures("own_folders")
def test_a_logs_taps_are_not_a_flaw_each(cli):
    assert cli("run", "--model", "densenet_int8.tflite", "--rig", "sim", "--taps", 9, "--log", "j.db")[0] == 0
    logged = load_taps(Path("j.db"), Framing())
    assert len(set(logged.spots)) > 5
    assert count(replace(logged, labels=np.full(len(logged), "crack"))) == 1


def test_it_says_when_a_class_is_tested_on_its_only_spot():
    assert (
        "'cracked' was learnt and tested on one and the same spot" in split(taps(spots=ROWS // 24)).notes[1]
    )
    assert len(split(taps(spots=ROWS // 12)).notes) == 1
