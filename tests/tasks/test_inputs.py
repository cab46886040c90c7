"""Each file that `run --input` is given is judged, or is named in the output and the log."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.recordings import RATE, encode, knock, knocks, stream, write_table, write_wav
from support.rigs import keep_reference
from tapedge.inspection.log.database import Log
from tapedge.report.content import Report
from tapedge.report.survey import Survey
from tapedge.taps.folders import content_of
from tapedge.tasks.cut import write_arrays
from tapedge.tasks.inputs import Inputs

pytestmark = pytest.mark.usefixtures("own_folders")


def sound_of(*labels):
    rng = np.random.default_rng(5)
    return stream([knock(rng, label, 4096) for label in labels], 0.3 + 0.5 * np.arange(len(labels)))


@pytest.fixture
def run(cli):
    """The exit status, the taps, stderr, and whether the last job's report is clean."""
    keep_reference()

    def call(*words):
        status, out, err = cli("run", "--json", "--log", "d/job.db", "--input", *words)
        with Log(Path("d/job.db")) as log:
            clean = Report(log, Survey.read(log)).result[0] in ("pass", "match")
        return status, [json.loads(line) for line in out.splitlines()], err, clean

    write_wav(Path("d/a.wav"), sound_of("sound"), RATE)
    return call


def test_the_decoder_decides_what_is_a_recording(run):
    encode(Path("x.m4a"), sound_of("cracked")).rename("d/IMG_0002.MOV")
    status, taps, _, clean = run("d")
    assert (status, clean) == (0, False)
    assert (taps[0]["source"], taps[0]["verdict"]) == ("d/IMG_0002.MOV", "defect")


def test_notes_and_our_own_files_are_named_and_leave_a_job_clean(run, cli):
    run("d")
    for name in ("job.html", "job.csv", "job.json"):
        cli("report", "d/job.db", "--out", f"d/{name}")
    Path("d/notes.txt").write_text("Prüfung", "utf-16")
    Path("d/drawing.pdf").write_bytes(b"%PDF-1.4\n\0\1")
    Image.new("L", (9, 9)).save("d/panel.webp")
    status, _, err, clean = run("d")
    with Log(Path("d/job.db")) as log:
        ignored = {event.label for event in log.events(2) if event.kind == "ignored"}
    others = {str(file) for file in Path("d").iterdir()} - {"d/a.wav"}
    assert (status, clean, ignored) == (0, True, others) and all(name in err for name in others)


@pytest.mark.parametrize(
    ("name", "content"),
    [("cut.MOV", b"\0\0\0\x14ftypqt  "), ("empty.3gp", b""), ("scope.csv", b"0.001,-1e-3\n" * 99)],
    ids=["damaged", "empty", "numbers"],
)
def test_what_might_be_a_recording_keeps_a_job_from_being_clean(run, name, content):
    Path("d", name).write_bytes(content)
    status, taps, err, clean = run("d")
    assert (status, len(taps), clean) == (1, 1, False) and f"error: d/{name} cannot be read" in err


def test_what_a_full_grid_leaves_over_is_not_passed(run):
    assert run("d", "--grid", "10x10")[3]
    write_wav(Path("d/b.wav"), sound_of("cracked"), RATE)
    _, _, err, clean = run("d", "--grid", "10x10")
    assert not clean and "d/b.wav was not judged to its end: the grid was full" in err


def test_a_folders_table_hides_neither_a_lost_file_nor_an_unlisted_one(run):
    write_wav(Path("d/b.wav"), sound_of("sound", "sound"), RATE)
    Path("d/labels.csv").write_text("file,label\na.wav,\nlost.wav,\n")
    status, taps, err, clean = run("d", "d/a.wav")
    assert (status, len(taps), clean) == (1, 3, False) and "lost.wav does not exist" in err


def test_rows_place_the_single_taps_of_a_recording_along_a_line(run):
    write_wav(Path("weld.wav"), sound_of("cracked", "sound", "sound", "sound"), RATE)
    rows = ("1.8,30", "0.3,10", "0.8,20", "1.3,10", "7,40")
    Path("t.csv").write_text("file,label,start_s,x_mm\n" + "\n".join(f"weld.wav,,{row}" for row in rows))
    _, taps, err, _ = run("t.csv")
    found = [(round(tap["time_s"], 1), tap["x_mm"], tap["verdict"] == "defect") for tap in taps]
    assert found == [(0.3, 10, True), (1.3, 10, False), (0.8, 20, False), (1.8, 30, False)]
    assert "weld.wav holds no tap at 7 s" in err


def test_many_bad_rows_are_told_once_and_logged_in_linear_space(run):
    rows = [f"{name},,P{n},1" for n in range(40) for name in ("a.wav", f"lost{n}.wav", "bad.wav")]
    Path("d/bad.wav").write_text("no audio")
    Path("d/t.csv").write_text("\n".join(["file,label,specimen,x_mm", *rows]))
    status, taps, err, _ = run("d/t.csv")
    assert (status, len(taps), err.count("The same for 39 more")) == (1, 40, 2) and err.count("\n") < 6
    with Log(Path("d/job.db")) as log:
        assert [len(log.entries(job.id)) for job in log.jobs()] == [3] * 39 + [42]


@pytest.mark.parametrize("name", ["a.jfif", "a.webp", "a.gif", "a"])
def test_the_decoder_decides_what_is_an_image(name):
    Image.new("L", (9, 9)).save(name, None if "." in name else "PNG")
    assert content_of(Path(name)) == "image"


def test_cut_writes_the_windows_that_a_model_would_be_given():
    taps = knocks(3)
    for _ in range(2):
        write_arrays(write_table(Path("d"), taps), Path("taps.npz"))
    with np.load("taps.npz") as arrays:
        np.testing.assert_allclose(arrays["windows"], taps.windows, atol=1e-6)
        assert arrays["classes"][arrays["targets"]].tolist() == arrays["labels"].tolist() == list(taps.labels)
        assert (arrays["rate_hz"], arrays["lead"], arrays["specimens"].shape) == (RATE, 0, (6,))
    write_arrays(Path("d/sound/0.wav"), Path("taps.npz"), Path("densenet_int8.tflite"))
    with np.load("taps.npz") as arrays:
        assert (arrays["windows"].shape, arrays["lead"], arrays["targets"].tolist()) == ((1, 2048), 64, [-1])


def test_a_table_with_no_good_row_is_told_once(run):
    Path("t.csv").write_text("file,label\nlost.wav,\n")
    status, taps, err, clean = run("d/a.wav", "t.csv")
    assert (status, len(taps), clean, err.count("does not exist")) == (1, 1, False, 1)


def test_a_recording_among_images_keeps_a_job_from_being_clean():
    write_wav(Path("d/a.wav"), sound_of("cracked"), RATE)
    Image.new("L", (9, 9)).save("d/a.png")
    assert Inputs.of([Path("d")], "image").problems == ["d/a.wav is no image."]


def test_a_row_needs_no_label_to_be_judged(run, tmp_path):
    for name in ("a.wav", "b.wav"):
        write_wav(tmp_path / name, sound_of("sound"), RATE)
    (table := tmp_path / "some.csv").write_text("file,label\na.wav,sound\nb.wav,\n")
    code, taps, error, _ = run(table)
    assert (code, len(taps)) == (0, 2) and "label" not in error
