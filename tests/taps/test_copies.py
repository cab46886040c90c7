"""No tap enters a data set twice, and rows can name single taps."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support.recordings import RATE, WHOLE, encode, knock, knocks, stream, write_wav
from tapedge.errors import DataError
from tapedge.taps.copies import Copies, found_in
from tapedge.taps.dataset import choose_framing, load_taps, read_taps, recordings_of
from tapedge.taps.tap import Framing

TIMES_S = [0.31, 0.94, 1.52, 2.2]

pytestmark = pytest.mark.usefixtures("own_folders")


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    write_wav(Path("a.wav"), sound := stream([knock(rng) for _ in TIMES_S], TIMES_S), RATE)
    return sound


def table(*rows):
    Path("t.csv").write_text("\n".join(rows))
    return Path("t.csv")


def taken(*rows):
    """Each tap's label and time."""
    problems = []
    found = [(row.label, round(tap.time_s, 2)) for row, tap in read_taps(table(*rows), Framing(), problems)]
    return found, problems


def test_a_row_for_each_tap_gives_each_tap_once(samples):
    rows = ("a.wav,c,1.3", "a.wav,a,0.3", "a.wav,b,0.98 s", "a.wav,a,0.31")
    assert taken("file,label,Start (s)", *rows) == ([("a", 0.31), ("b", 0.94), ("c", 1.52)], [])


def test_a_row_whose_tap_is_not_there_takes_no_other(samples):
    found, (problem,) = taken("file,label,start_s", "a.wav,bad,1.8", "a.wav,good,2.2")
    assert found == [("good", 2.2)] and problem == "t.csv row 2: a.wav holds no tap at 1.8 s."


def test_spans_may_overlap_but_not_disagree(samples):
    spans = ("file,label,start_s,end_s", "a.wav,a,0,1", "a.wav,a,0.5,1.52", "a.wav,b,1.52,9")
    assert taken(*spans) == ([("a", 0.31), ("a", 0.94), ("b", 1.52), ("b", 2.2)], [])
    with pytest.raises(DataError, match=r"row 5: a.wav is labelled 'b' here, but 'a' at t.csv row 2"):
        load_taps(table(*spans, "a.wav,b,0,0.5"), Framing())


def test_a_file_in_many_rows_counts_once_or_is_told_of_start_s(samples, capsys):
    assert len(load_taps(table("file,label", *["a.wav,a"] * 20, "./A.WAV,a"), Framing())) == 4
    said = capsys.readouterr().err
    assert "row 3: a.wav repeats taps of t.csv row 2" in said and "The same for 19 more: a.wav.\n" in said
    with pytest.raises(DataError, match="add a column start_s"):
        load_taps(table("file,label", "a.wav,a", "a.wav,b"), Framing())


def test_copies_count_once_whatever_their_specimen_level_depth_rate_or_start(samples):
    shutil.copy("a.wav", "same.wav")
    encode(Path("quiet.wav"), samples / 2)
    encode(Path("converted.flac"), samples, 96_000)
    write_wav(Path("trimmed.wav"), samples[33_333:], RATE)
    names = ("a.wav", "same.wav", "quiet.wav", "converted.flac", "trimmed.wav")
    taps = load_taps(table("file,label,specimen", *(f"{name},sound,{name}" for name in names)), Framing())
    assert taps.specimens.tolist() == ["a.wav"] * 4
    for name in names[1:]:
        with pytest.raises(DataError, match=f"{name} is labelled 'cracked' here, but 'sound'"):
            load_taps(table("file,label", "a.wav,sound", f"{name},cracked"), Framing())


def test_a_copys_altered_taps_are_found_by_their_times_and_its_own_taps_are_kept(samples):
    altered = np.concatenate([samples[1234:], stream([knock(np.random.default_rng(7))], [0.3])])
    altered[: RATE // 2] = altered[: RATE // 2].clip(-(limit := np.abs(samples).max() / 3), limit)
    write_wav(Path("b.wav"), altered, RATE)
    assert not found_in(*(load_taps(Path(name), Framing()).windows for name in ("b.wav", "a.wav")))[0]
    taps = load_taps(table("file,label", "a.wav,sound", "b.wav,sound"), Framing())
    assert taps.sources.tolist() == ["a.wav"] * 4 + ["b.wav"]


def test_an_unlabelled_copy_never_takes_a_labelled_taps_place(samples):
    shutil.copy("a.wav", "copy.wav")
    write_wav(Path("other.wav"), stream([knock(np.random.default_rng(1))], [0.2]), RATE)
    taps = load_taps(table("file,label", "other.wav,", "copy.wav,", "a.wav,", "a.wav,sound"), Framing())
    assert taps.labels.tolist() == ["", *["sound"] * 4]


def test_a_machines_taps_are_alike_but_no_copies():
    sound, rng, copies = knock(np.random.default_rng(0)), np.random.default_rng(1), Copies()
    windows = np.float32(sound + 3e-4 * rng.normal(size=(300, 2048)))
    assert [copies.earlier(window, number) for number, window in enumerate(windows)] == [None] * 300
    assert [copies.earlier(window, -1) for window in windows] == list(range(300))


def test_taps_that_two_data_sets_share_are_found():
    windows = knocks(3).windows
    assert found_in(windows[[0, 4, 4, 2]] / 2, windows[:3]).tolist() == [True, False, False, True]


def test_a_log_and_its_folder_hold_the_same_taps(samples, cli):
    assert cli("run", "--model", "densenet_int8.tflite", "--input", "a.wav", "a.wav", "--log", "j.db")[0] == 0
    assert len(recordings_of(Path("j.db"))) == 4
    assert len(load_taps([*recordings_of(Path("j.db")), *recordings_of(Path("a.wav"))], Framing())) == 4


def test_a_table_names_the_rows_of_an_array():
    windows = knocks(2).windows
    np.save("taps.npy", windows)
    rows = table("file,row,label", "taps.npy,3,cracked", "taps.npy,0,sound", "taps.npy,0,sound")
    taps = load_taps(rows, choose_framing(rows, 44_100))
    assert (taps.framing, taps.sources.tolist()) == (Framing(44_100, 2048, 0), ["taps.npy[3]", "taps.npy[0]"])
    np.testing.assert_allclose(taps.windows, windows[[3, 0]], atol=1e-6)
    with pytest.raises(DataError, match="rows 0 to 3, but no row 4"):
        load_taps(table("file,row,label", "taps.npy,4,a"), WHOLE)
    with pytest.raises(DataError, match="add a column row"):
        load_taps(table("file,label", "taps.npy,a", "taps.npy,b"), WHOLE)


def test_an_arrays_rate_is_never_guessed(samples):
    Path("d/sound").mkdir(parents=True)
    np.save("d/sound/long.npy", np.int32(samples[: 2 * 30_000].reshape(2, 1, -1) * 2**15))
    for read in (choose_framing, lambda data: load_taps(data, Framing())):
        with pytest.raises(DataError, match=r"long.npy\[0\] has no sample rate; give it with --rate"):
            read(Path("d"))
    by_option = load_taps(recordings_of(Path("d"), rate_hz=RATE), Framing())
    by_column = load_taps(table("file,label,rate_hz", "d/sound/long.npy,sound,48 000"), Framing())
    for taps in (by_option, by_column):
        np.testing.assert_allclose(taps.windows, load_taps(Path("a.wav"), Framing()).windows[:2], atol=1e-4)


@pytest.mark.parametrize(
    "values", [np.ones((2048, 3)), np.ones((2, 2, 99)), np.ones(99, complex), np.array([print] * 99)]
)
def test_other_arrays_are_refused(values):
    np.save("x.npy", values)
    with pytest.raises(DataError, match=r"shape \(taps, samples\)|not an array of numbers"):
        load_taps(Path("x.npy"), WHOLE)
