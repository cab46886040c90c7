import shutil

import numpy as np
import pytest

from support.recordings import RATE, WHOLE, knock, knocks, stream, write_table, write_wav
from tapedge.errors import DataError
from tapedge.taps.dataset import Recording, choose_framing, load_taps
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import TapSet, sound_classes

RNG = np.random.default_rng(0)


def test_recordings_of_many_taps_keep_their_row(tmp_path):
    for name, label in (("a", "sound"), ("b", "cracked"), ("c", "sound")):
        write_wav(tmp_path / f"{name}.wav", stream([knock(RNG, label)] * 2, [0.1, 0.5]), RATE)
    table = "file,label,specimen,x_mm,y_mm\na.wav,sound,P1,1,2\nb.wav,cracked,P2,,\nc.wav,,P2,,\n"
    (tmp_path / "labels.csv").write_text(table)
    taps = load_taps(tmp_path, choose_framing(tmp_path), spare=10)
    assert taps.framing == Framing(lead=64)
    assert (taps.windows.shape, taps.wide.shape, taps.wide.dtype) == ((6, 2048), (6, 2068), np.float32)
    assert taps.targets(("Cracked", "sound")).tolist() == [1, 1, 0, 0, -1, -1]
    assert (taps.classes, taps.grouped_by) == (("sound", "cracked"), "specimen")
    assert taps.groups.tolist() == ["P1"] * 2 + ["P2"] * 4
    assert taps.positions[1].tolist() == [1, 2]
    assert len(set(taps.spots)) == 3
    assert len(TapSet.join([taps.labelled(), taps[:1]])) == 5


def test_a_new_model_takes_the_alignment_of_taps_that_come_cut():
    recordings = [Recording("a", "sound", samples=np.roll(knock(RNG), 200)) for _ in range(3)]
    assert choose_framing(recordings) == Framing(lead=200)


def test_a_clip_with_a_known_onset_is_cut_there_at_any_rate():
    samples = stream([knock(RNG)], [0.01], 0.26)
    clip = Recording("tap 1", "sound", samples=lambda: samples, onset=480, simulated=True)
    taps = load_taps([clip], Framing(24_000, 1024, 32))
    assert taps.simulated
    assert np.abs(taps.windows[0, :24]).max() < 0.02 < 0.2 < np.abs(taps.windows[0, 32:36]).max()


def test_every_problem_is_reported_at_once_by_file_and_row(tmp_path):
    table = write_table(tmp_path, knocks(1))
    shutil.copy(tmp_path / "sound/0.wav", tmp_path / "copy.wav")
    write_wav(tmp_path / "hiss.wav", stream([], [], 1.0), RATE)
    write_wav(tmp_path / "silent.wav", np.zeros(2048), RATE)
    (tmp_path / "text.wav").write_text("words")
    names = ("gone", "copy", "hiss", "silent", "text")
    table.write_text(table.read_text() + "".join(f"\n{name}.wav,cracked" for name in names))
    with pytest.raises(DataError, match="5 problems") as raised:
        load_taps(table, WHOLE)
    causes = ("does not exist", "but 'sound' at", "holds no tap", "is silent", "is damaged")
    for row, (name, cause, line) in enumerate(
        zip(names, causes, str(raised.value).splitlines()[1:], strict=True), 4
    ):
        assert f"row {row}: " in line and f"{name}.wav" in line and cause in line


def test_one_class_and_unknown_labels_are_refused():
    with pytest.raises(DataError, match=r"two classes.*'sound'"):
        knocks(2, ("sound", "")).require_classes()
    with pytest.raises(DataError, match="'cracked', but the classes are sound, loose"):
        knocks(1).targets(("sound", "loose"))


def test_sound_classes_are_named_so_or_chosen():
    assert sound_classes(("not ok", "OK", "unsound", "No defect")) == ("OK", "No defect")
    assert sound_classes(("a", "b", "c"), "C, a") == ("a", "c")
    for chosen, message in (("d", "not among"), ("a,b", "must be a defect")):
        with pytest.raises(DataError, match=message):
            sound_classes(("a", "b"), chosen)


def test_data_without_labels_is_told_where_they_come_from():
    with pytest.raises(DataError, match=r"label column.*subfolder.*tapedge serve"):
        knocks(1, labels=("",)).require_classes()
