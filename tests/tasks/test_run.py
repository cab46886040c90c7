"""`tapedge run` on recordings and on the simulated panel."""

import json
import re
import shutil
import subprocess
import sys
import tracemalloc
import urllib.request
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from support.jobs import write_log
from support.recordings import RATE, encode, knock, stream, write_wav
from support.rigs import keep_reference
from support.textures import write_set
from tapedge.errors import DataError
from tapedge.graph.modelfile import find_model
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import recordings
from tapedge.inspection.log.review import overrule
from tapedge.report.content import Report
from tapedge.report.survey import DEFECT, PASS, Survey
from tapedge.rig import system

BUNDLED = ("--model", "densenet_int8.tflite")
KEYS = ["source", "time_s", "verdict", "label", "confidence", "reason", "latency_ms"]

pytestmark = pytest.mark.usefixtures("own_folders")


def record(name, *labels):
    rng = np.random.default_rng(5)
    times_s = [0.3 + 0.5 * number for number in range(len(labels))]
    samples = stream([knock(rng, label, 4096) for label in labels], times_s)
    write_wav(Path(name), samples, RATE)
    return samples


def taps(out):
    return [json.loads(line) for line in out.splitlines()]


def test_json_is_one_object_a_tap_and_nothing_else(cli):
    record("a.wav", "sound", "cracked")
    status, out, _ = cli("run", *BUNDLED, "--input", "a.wav", "--json")
    assert status == 0 and [list(tap) for tap in taps(out)] == [KEYS, KEYS]
    assert [tap["time_s"] for tap in taps(out)] == pytest.approx([0.3, 0.8], abs=1e-3)
    assert not {tap["verdict"] for tap in taps(out)} & {"pass", "match"}  # It knows only simulated taps.
    assert not list(Path().rglob("*.db"))


def test_a_folder_as_people_leave_it_and_bad_files_cost_only_themselves(cli):
    keep_reference()
    encode(Path("phone.m4a"), record("my taps/b é.WAV", "sound", "cracked"), 44_100)
    for junk in (".DS_Store", "._b é.WAV", "notes.txt", "a broken.wav"):
        Path("my taps", junk).write_bytes(b"\0\5\26\7 not audio")
    Path("empty").mkdir()
    write_wav(Path("quiet.wav"), np.zeros(RATE), RATE)
    inputs = ("--input", "gone.wav", "my taps", "empty", "--input", "quiet.wav", "phone.m4a")
    status, out, err = cli("run", *inputs, "--json")
    assert status == 1 and [tap["verdict"] for tap in taps(out)][:2] == ["pass", "defect"]
    assert [tap["source"] for tap in taps(out)] == ["my taps/b é.WAV"] * 2 + ["phone.m4a"] * 2
    errors = [line for line in err.splitlines() if line.startswith("error: ")]
    assert len(errors) == 3 and all(name in "".join(errors) for name in ("gone.wav", "a broken.wav", "empty"))
    assert "quiet.wav holds no tap" in err


def test_a_file_that_gave_no_verdict_is_logged_but_not_printed(cli):
    keep_reference()
    record("d/a.wav", "sound")
    write_wav(Path("d/b.wav"), np.zeros(RATE), RATE)
    Path("d/c.wav").write_text("not audio")
    Path("d/Labels.CSV").write_text("file,label,simulated\na.wav,,yes")
    assert len(taps(cli("run", "--input", "d", "gone.wav", "--json", "--log", "job.db")[1])) == 1
    with Log(Path("job.db")) as log:
        retaps = [entry.source for entry in log.entries(1) if entry.verdict == "retap"]
        assert retaps == ["d/b.wav", "d/c.wav", "gone.wav"] and log.job().simulated


def result_of(cli, *words):
    cli("run", *words, "--log", "job.db")
    with Log(Path("job.db")) as log:
        return Report(log, Survey.read(log)).result[0]


def test_a_red_tap_left_over_from_an_unfinished_spot_is_reported(cli):
    keep_reference()
    record("a.wav", "sound", "sound", "sound", "cracked")
    record("b.wav", "sound", "sound", "sound", "sound")
    assert result_of(cli, "--input", "b.wav", "--taps-a-spot", "3") == "pass"
    assert result_of(cli, "--input", "a.wav", "b.wav", "--taps-a-spot", "3") == "defect"


def test_a_file_that_fails_after_green_taps_clouds_the_report(cli):
    keep_reference()
    encode(Path("a.flac"), np.tile(record("a.wav", "sound"), 7), RATE)
    encode(Path("b.flac"), record("b.wav", "cracked"), 44_100)
    Path("both.flac").write_bytes(Path("a.flac").read_bytes() + Path("b.flac").read_bytes())
    assert result_of(cli, "--input", "a.flac") == "pass"
    assert result_of(cli, "--input", "both.flac") == "unsure"


def test_taps_far_apart_keep_their_audio(cli):
    rng = np.random.default_rng(0)
    write_wav(Path("a.wav"), stream([knock(rng) for _ in range(3)], [0.3, 3.5, 15], 30), RATE)
    assert cli("run", *BUNDLED, "--input", "a.wav", "--log", "job.db")[0] == 0
    with Log(Path("job.db")) as log:
        assert [(len(clip.samples), clip.onset) for clip in map(log.clip, (1, 2, 3))] == [(13_632, 1632)] * 3


def test_the_table_and_its_summary(cli):
    keep_reference()
    record("\x1b[2Ja.wav", "sound", "sound", "cracked")
    status, out, _ = cli("run", "--input", ".")
    assert status == 0 and "Leaving a spot out" in out and "\x1b" not in out
    assert re.findall(r"(?m)^ +\d +[\d.]+ +(\w+)", out) == ["pass", "pass", "defect"]
    assert "3 taps: 2 pass, 1 defect" in out
    assert "2 taps: 2 pass" in cli("run", "--input", ".", "--taps", 2)[1]


def test_positions_from_a_table_make_a_job_a_specimen_and_a_later_pass_hides_no_defect(cli):
    keep_reference()
    samples = record("good.wav", "sound")
    record("bad.wav", "cracked")
    rows = ("good.wav;;A;0;0", "good.wav;;B;0;0", "bad.wav;;A;2,5;0", "lost.wav;;A;5;0", "good.wav;;A;2,5;0")
    Path("labels.csv").write_text("\n".join(("file;label;specimen;x_mm;y_mm", *rows)))
    status, out, err = cli("run", "--input", "labels.csv", "--log", "job.db")
    assert status == 1 and "row 5" in err and "Indications" in out
    with Log(Path("job.db")) as log:
        assert [(job.part, job.ended) for job in log.jobs()] == [("A", True), ("B", True)]
        spots = [(entry.x_mm, entry.spot_verdict) for entry in log.entries(1)]
        clip = log.clip(1)
    assert spots == [(0, "pass"), (2.5, "defect"), (2.5, "defect"), (None, None)]  # and the lost file
    np.testing.assert_allclose(clip.samples, samples[14_400 - 1632 : 14_400 + 12_000], atol=1e-8)


@pytest.mark.parametrize("grid", [(), ("--grid", "20x10")])
def test_all_the_taps_at_a_position_are_one_spot_to_overrule_and_to_label(cli, grid):
    keep_reference()
    record("good.wav", "sound", "sound")
    record("bad.wav", "cracked", "cracked", "cracked")
    Path("scan.txt").write_text(
        "file\tlabel\tx_mm\ty_mm\nbad.wav\t\t5\t5\ngood.wav\t\t15\t5\ngood.wav\t\t5\t5", "utf-16"
    )
    assert cli("run", "--input", "scan.txt", "--log", "job.db", *grid)[0] == 0
    with Log(Path("job.db")) as log:
        before = Survey.read(log).chart()
        overrule(log, 1, int(before.taps[0, 0]), "pass")
        after = Survey.read(log).chart()
    assert (before.states.tolist(), after.states.tolist()) == ([[DEFECT, PASS]], [[PASS, PASS]])
    assert [bool(tap.label) for tap in recordings(Path("job.db"))] == [True] * 5 + [False] * 2
    assert "of 2 spots" in cli("report", "job.db", *BUNDLED, "--out", "job.json")[1]
    finals = [tap["final_verdict"] for tap in json.loads(Path("job.json").read_text())["taps"]]
    assert finals == [None] * 4 + ["pass", None, "pass"]


def test_a_log_or_a_workbook_as_input_is_told_what_to_do(cli):
    write_log(Path("job.db"), ["."])
    Path("labels.xlsx").write_bytes(b"PK\3\4\0\0")
    status, _, err = cli("run", *BUNDLED, "--input", "job.db", "labels.xlsx")
    assert status == 1 and "report --model" in err and "save it as CSV" in err


def test_a_failing_output_is_not_blamed_on_each_recording(cli, monkeypatch):
    def fail(*_):
        raise DataError("The disk is full.")

    monkeypatch.setattr("tapedge.inspection.log.writer.LogWriter.put", fail)
    write_wav(Path("a.wav"), stream([knock(np.random.default_rng(0))] * 2, [0.3, 9], 12), RATE)
    status, _, err = cli("run", *BUNDLED, "--input", "a.wav", "a.wav", "--log", "job.db")
    assert (status, err) == (1, "error: The disk is full.\n")


def test_a_long_recording_takes_no_more_memory(cli):
    keep_reference()
    samples, peaks = stream([knock(np.random.default_rng(0))], [0.3], 5), []
    for repeats in (2, 2, 24):
        write_wav(Path("long.wav"), np.tile(samples, repeats), RATE)
        tracemalloc.start()
        out = cli("run", "--input", "long.wav", "--json", "--log", "job.db")[1]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(taps(out)) == repeats
    assert peaks[2] < peaks[1] + 2e6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--model", "gone.tflite", "--input", "a.wav"), "gone.tflite"),
        (("--model", "a.wav", "--input", "a.wav"), "a.wav"),
        (("--input", "a.wav"), "no reference"),
        ((), "no reference"),
        (("--model", "own.tflite"), "no Raspberry Pi"),
        ((*BUNDLED, "--rig", "pi"), "no Raspberry Pi"),
        ((*BUNDLED, "--rig", "sim", "--input", "a.wav"), "--rig"),
        ((*BUNDLED, "--grid", "200"), "WIDTHxHEIGHT"),
        ((*BUNDLED, "--taps", 1, "--log", "a.wav"), "a.wav"),
    ],
)
def test_what_cannot_run_gets_one_sentence_and_never_a_simulation(cli, arguments, words):
    record("a.wav", "sound")
    shutil.copy(find_model(BUNDLED[1]), "own.tflite")
    status, out, err = cli("run", *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1) and words in err


def test_the_demo_scans_ends_and_names_its_report(cli, tmp_path):
    status, out, _ = cli("run", *BUNDLED, "--grid", "200x200", "--pitch", 20)
    assert status == 0 and out.startswith("SIMULATED") and "SIMULATED panel" in out and "Indications" in out
    assert out.split()[-1] == "simulated-panel.html" and "imulated" in Path(out.split()[-1]).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["simulated-panel.html"]


def test_on_a_pi_only_rig_sim_simulates_and_it_touches_no_pin(cli, monkeypatch):
    monkeypatch.setattr(system, "on_a_pi", lambda: True)
    monkeypatch.setattr("tapedge.rig.rig.open_pins", None)
    status, out, err = cli("run", *BUNDLED)
    assert (status, out) == (1, "") and "tapedge reference" in err
    status, out, _ = cli("run", *BUNDLED, "--rig", "sim", "--taps", 12, "--json", "--log", "job.db")
    assert status == 0 and [tap["source"] for tap in taps(out)] == ["simulated"] * 12
    with Log(Path("job.db")) as log:
        assert log.job().simulated


def test_a_scan_stopped_by_taps_is_resumed_on_its_own_grid(cli):
    first = taps(cli("run", *BUNDLED, "--grid", "40x10", "--taps", 1, "--log", "job.db", "--json")[1])
    rest = taps(cli("run", *BUNDLED, "--resume", "--log", "job.db", "--json")[1])
    assert sorted({tap["x_mm"] for tap in first + rest}) == [5, 15, 25, 35] and rest[0]["x_mm"] <= 15
    assert "no such unfinished job" in cli("run", *BUNDLED, "--resume", "--log", "job.db", "--taps", 1)[2]


def test_images_are_judged_and_a_bad_one_costs_only_itself(cli):
    table = write_set(Path("scans"), ("sound", "crack"), count=15)
    assert cli("train", table, "--arch", "kelm", "--out", "images.npz")[0] == 0
    assert "--input" in cli("run", "--model", "images.npz")[2]
    Path("scans/crack/00.png").write_bytes(b"not an image")
    status, out, err = cli(
        "run", "--model", "images.npz", "--input", "scans/crack", "--json", "--log", "job.db"
    )
    assert status == 1 and "00.png" in err and [tap["label"] for tap in taps(out)] == ["crack"] * 14
    with Log(Path("job.db")) as log:
        assert [bool(entry.spot_verdict) for entry in log.entries(1)] == [False] + [True] * 14
        path, digest = log.image(2)
        assert path == Path("scans/crack/01.png").absolute() and log.clip(2) is None
        assert digest == sha256(path.read_bytes()).hexdigest()


def test_a_simulated_scan_ends_even_if_every_tap_must_be_repeated(cli, monkeypatch):
    monkeypatch.setattr("tapedge.rig.simulated.SimulatedBench.pulse", lambda *_: None)
    out = cli("run", *BUNDLED, "--grid", "20x10", "--json")[1]
    assert [tap["verdict"] for tap in taps(out)] == ["retap"] * 6


def test_run_imports_nothing_heavy():
    record("a.wav", "sound")
    program = (
        "import atexit, sys, tapedge.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    )
    heavy = {"onnx", "onnx_ir", "onnxruntime", "scipy", "sklearn", "matplotlib", "flask", "torch"}
    for options, more in ((("--input", "a.wav"), set()), (("--taps", "1"), {"av", "gpiozero", "pyaudio"})):
        out = subprocess.check_output([sys.executable, "-c", program, "run", *BUNDLED, *options], text=True)
        assert "numpy" in out.split() and not set(out.splitlines()[-1].split()) & (heavy | more)


def test_serve_starts_the_page_and_takes_it_down():
    command = [sys.executable, "-m", "tapedge", "run", *BUNDLED, "--json", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            address = next(line for line in run.stderr if "http://127.0.0.1" in line).split()[-1]
            assert json.loads(run.stdout.readline())["x_mm"] == 2.5
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(address).status == 200
        finally:
            run.terminate()
        run.communicate()  # This ends only once the page's process has let go of the pipe too.
    assert run.returncode == 0
