"""Cards and references of release 0.1.0, which wrote the files beside this one from made-up knocks."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.recordings import knock, knocks, write_table
from tapedge.card.file import read_card, stored_card_text, with_card
from tapedge.card.form import Card
from tapedge.images.judge import load_image_judge
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.reference import find_reference
from tapedge.taps.detector import taps_in_file
from tapedge.taps.table import read_table
from tapedge.taps.tap import Tap
from tapedge.taps.tapset import TapSet
from tapedge_calibration import reference as fitting

NETWORK, REFERENCE = (Path(__file__).with_name(name) for name in ("network-1.tflite", "reference-1.json"))
GAVE = {NETWORK: "ppppprrddrrrrrrrrrrrrrrrrrrrrrrrrrrr", REFERENCE: "ppppdddddddddddddddddddddddrrrrrrrrr"}
"""The first letter of that release's verdict for each of `windows`."""


def windows():
    """Sound and cracked knocks, some between the two, and each of them quiet, clipped and struck twice."""
    rng = np.random.default_rng(7)
    clean = np.array(
        [(1 - mix) * knock(rng) + mix * knock(rng, "cracked") for mix in (0, 0, 0, 0, 0.01, 0.1, 0.5, 1, 1)]
    )
    twice = clean + 0.7 * np.roll(clean, 300, 1) * (np.arange(2048) >= 300)
    return np.float32([*clean, *clean / 3, *clean.clip(-0.2, 0.2), *twice])


def judge_of(path):
    return reference.judge() if (reference := find_reference(path)) else load_judge(path)


def letters(judge):
    return "".join(judge.judge(Tap(window[: judge.framing.length])).verdict[0] for window in windows())


@pytest.mark.parametrize("path", GAVE, ids=lambda path: path.name)
def test_the_verdicts_stay_but_pass_becomes_match(cli, path):
    assert letters(judge_of(path)) == GAVE[path].replace("p", "m")
    assert "did not count flaws" in cli("info", path)[1]


def test_a_migrated_card_can_be_stored_again(tmp_path):
    (copy := tmp_path / "copy.tflite").write_bytes(with_card(NETWORK.read_bytes(), read_card(NETWORK)))
    assert letters(load_judge(copy)) == letters(load_judge(NETWORK))


def test_a_card_from_before_the_limit_on_bass_opens():
    old = json.loads(stored_card_text(NETWORK.read_bytes()))
    del old["limits"]["boom_db"], old["sound_limits"]["boom_db"]
    assert len(Card.from_json(json.dumps(old)).checks) == len(read_card(NETWORK).checks) - 2


def test_calibrating_again_takes_data_and_earns_a_pass(cli, tmp_path):
    out = tmp_path / "new.tflite"
    assert "give DATA" in cli("calibrate", NETWORK, "--miss-rate", 0.1, "--out", out)[2]
    assert cli("calibrate", NETWORK, write_table(tmp_path, knocks(30)), "--held-out", "--out", out)[0] == 0
    assert "p" in letters(load_judge(out)) and not read_card(out).notes


def test_an_old_reference_can_be_tested_again():
    old = find_reference(REFERENCE)
    cracked = [Tap(tap.window[:512]) for tap in knocks(24, ["cracked"])]
    new = fitting.tested(old, TapSet.of(cracked, old.card.framing, "cracked"))
    assert len(new.windows) == len(old.windows) and "p" in letters(new.judge())


@pytest.mark.parametrize(
    "name", ["network.tflite", "taught.tflite", "kelm.npz", "kelm.onnx", "reference.json", "images.npz"]
)
def test_every_released_file_gives_its_top_classes_and_verdicts(shared, name):
    folder = shared / "released/0.1.0"
    if name == "images.npz":
        viewer = load_image_judge(folder / name)
        found = [viewer.judge_file(row.file) for row in read_table(folder / "images.csv")]
    else:
        judge, rows = judge_of(folder / name), read_table(folder / "taps.csv")
        found = [judge.judge(tap) for row in rows for tap in taps_in_file(row.file, judge.framing)]
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert [[x.label, x.verdict] for x in found] == [[top, x.replace("pass", "match")] for top, x in expected]
