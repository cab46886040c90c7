import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from support.recordings import RATE, WHOLE, encode, knock, knocks, stream, write_table, write_wav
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
    lines = str(raised.value).splitlines()[1:]
    causes = {
        "gone": "does not exist",
        "copy": "but 'sound' at",
        "text": "is damaged",
        "hiss": "holds no tap",
    }
    for (name, cause), line in zip(causes.items(), lines, strict=True):
        assert f"row {4 + names.index(name)}: " in line and f"{name}.wav" in line and cause in line
    assert lines[-1].endswith(f"The same for 1 more: {tmp_path / 'silent.wav'}.")


def test_a_kind_of_error_is_told_once_with_a_count(tmp_path):
    rows = [f"day {n}/tap's {n}.wav,a," for n in range(700)] + [f"labels.csv,a,{n}x" for n in range(50)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,x_mm", *rows]))
    with pytest.raises(DataError, match="750 problems") as raised:
        load_taps(tmp_path, WHOLE)
    _, missing, numbers = str(raised.value).splitlines()
    assert "The same for 699 more: day 1/tap's 1.wav (row 3)" in missing and "for 49 more" in numbers


def test_a_few_files_with_no_tap_are_named_and_left_out_but_not_a_tenth_of_a_class(tmp_path, capsys):
    write_table(tmp_path, knocks(9)).unlink()
    write_wav(tmp_path / "sound/hiss.wav", stream([], [], 1.0), RATE)
    write_wav(tmp_path / "cracked/zeros.wav", np.zeros(2048), RATE)
    write_wav(tmp_path / "room.wav", stream([], [], 1.0), RATE)
    assert len(load_taps(tmp_path, WHOLE)) == 18
    assert re.search(r"Left out: .*zeros.wav holds no tap.*hiss.wav", capsys.readouterr().err)
    write_wav(tmp_path / "cracked/zeros too.wav", np.zeros(2048), RATE)
    with pytest.raises(DataError, match=r"zeros too.wav holds no tap, and over a tenth .*zeros.wav"):
        load_taps(tmp_path, WHOLE)


@pytest.mark.parametrize("spoilt", [slice(None), slice(100, 101)])
def test_samples_that_are_not_numbers_are_an_error_however_few(tmp_path, spoilt):
    write_table(tmp_path, knocks(12)).unlink()
    samples = stream([knock(RNG)], [0.3])
    samples[spoilt] = np.nan
    wavfile.write(tmp_path / "sound/nan.wav", RATE, samples)
    with pytest.raises(DataError, match=r"nan.wav holds samples that are not numbers"):
        load_taps(tmp_path, WHOLE)


def test_every_file_of_a_folder_is_used_or_named(tmp_path, capsys):
    table = write_table(tmp_path, knocks(2))
    encode(tmp_path / "a.m4a", stream([knock(RNG)], [0.3])).rename(tmp_path / "sound/IMG_0002.MOV")
    (tmp_path / "sound/notes.txt").write_text("It rained.")
    (tmp_path / "sound/scope.isf").write_bytes(RNG.bytes(999))
    (tmp_path / "sound/stray.pkl").write_bytes(b"\x80\4N.")
    for count, named in ((4, ["IMG_0002.MOV"]), (5, [])):
        assert len(load_taps(tmp_path, WHOLE)) == count
        said = capsys.readouterr().err
        assert sorted(re.findall(r"sound/(\w+\.\w+)", said)) == [
            *named,
            "notes.txt",
            "scope.isf",
            "stray.pkl",
        ]
        table.unlink(missing_ok=True)


def test_files_are_taken_in_the_order_of_their_numbers(tmp_path):
    write_table(tmp_path, knocks(12, ["sound"])).unlink()
    assert [int(Path(name).stem) for name in load_taps(tmp_path, WHOLE).sources] == list(range(12))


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
