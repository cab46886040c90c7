"""What all commands have in common: help, errors, and care for the file at --out."""

import os
import subprocess
import sys

import pytest

from support.jobs import write_log
from tapedge.errors import TapedgeError
from tapedge.files import write_atomically
from tapedge.graph.modelfile import find_model

BUNDLED = "densenet_int8.tflite"


def tapedge(*words, **environment):
    command = [sys.executable, "-m", "tapedge", *map(str, words)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_help_cuts_no_summary_short(cli):
    status, out, _ = cli("--help")
    assert status == 0 and "over the budget." in " ".join(out.split())


def test_a_missing_extra_names_the_line_that_installs_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyaudio", None)
    status, _, err = cli("run", "--model", BUNDLED, "--rig", "listen")
    assert status == 1 and "portaudio19-dev" in err
    assert all(word in err for word in (sys.executable, "-m pip install", "lgpio>=")) and "torch" not in err


def test_a_name_that_the_terminal_cannot_show_is_no_error(tmp_path):
    log = write_log(tmp_path / "job.db", ["."])
    done = tapedge("report", log, "--out", tmp_path / "Prüfung.json", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "") and "Pr?fung.json" in done.stdout


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_a_signal_during_an_import_ends_it_quietly(name, module):
    """NumPy, for one, makes an ImportError of it."""
    program = f"""
import runpy, signal, sys
def hook(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.{name})
        except BaseException as error:
            raise ImportError from error
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(hook)
runpy.run_module("tapedge", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program, "info", BUNDLED], capture_output=True, text=True)
    assert done.returncode and done.stdout == done.stderr == ""


@pytest.mark.parametrize(
    "words", ["--version", f"info {BUNDLED}", f"run --model {BUNDLED} --taps 9 --log job.db"]
)
def test_a_closed_pipe_ends_it_quietly(words, tmp_path):
    command = [sys.executable, "-m", "tapedge", *words.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_litert_leaves_stderr_to_us():
    done = tapedge("run", "--model", BUNDLED, "--backend", "litert", "--input", "gone.wav")
    assert done.stderr == "error: gone.wav does not exist.\n"


@pytest.mark.parametrize("words", ["calibrate m.tflite d", "teach m.tflite d", "export m.tflite"])
@pytest.mark.parametrize(
    ("out", "cause"),
    [("./link.tflite", "is an input"), ("kept.tflite", "read-only"), ("d", "must be a file")],
)
def test_a_bad_out_is_refused_before_any_work(cli, tmp_path, monkeypatch, words, out, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(find_model(BUNDLED).read_bytes())
    (tmp_path / "link.tflite").symlink_to("m.tflite")
    (tmp_path / "kept.tflite").touch(0o444)
    (tmp_path / "d").mkdir()
    status, _, err = cli(*words.split(), "--out", out)
    assert status == 1 and cause in err


def test_a_replaced_file_stays_private_and_a_read_only_one_stays(tmp_path):
    (path := tmp_path / "job.html").touch(0o600)
    write_atomically(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(TapedgeError, match="read-only"):
        write_atomically(path, b"newer")
    assert path.read_bytes() == b"new"
