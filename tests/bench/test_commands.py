"""Runs every `python -m` command that the docs name, on small simulated inputs."""

import re
import runpy
import subprocess
import sys

import pytest

from support.examples import PAGES
from support.rigs import need_module

DOCUMENTED = {
    (module, tuple(re.findall(r"--[\w-]+", rest)))
    for page in PAGES.values()
    for module, rest in re.findall(r"python -m (tapedge_[\w.]+)([^`\n]*)", page.read_text())
}

ZOO = "engine.zoo zoo --only tiny"
QUICK = [
    # Commands in tapedge_bench, what the last must print, and any program that they need.
    ([ZOO, "engine.agreement zoo"], r"tiny-int8.onnx +\d"),
    ([ZOO, "engine.fidelity zoo"], r"tiny.* \d"),
    (["engine.exported taps model.float.onnx"], r"\.onnx +native .* dB"),
    (
        ["engine.speed_files zoo --only ticnn", "engine.speed zoo --seconds 0 --paced-rounds 1 --plot a.png"],
        r"\| ticnn \| \d",
    ),
    (
        ["engine.mlperf_tiny tiny --only ds_cnn", "engine.speed tiny --seconds 0 --paced-rounds 1"],
        r"\| ds_cnn \| \d",
    ),
    (["engine.pi_estimate"], r"Pi 5 .*\d%", "llvm-mca-19"),
    (["images.changes images images/pore"], r"Unchanged \| \d"),
    (["images.comparisons images --repeats 1 --resnet-steps 0 --only SVM"], r"SVM.*\d"),
    (["images.speed images --count 100"], r"Fit 100 images"),
    (["instrument.kill_log --kills 3"], r" 0 of \d+ printed taps were missing"),
    (["instrument.many_parts --parts 8"], r"8 specimens: \d"),
    (["instrument.maps --panels 1 --pitch 5"], r"10 mm or more: \d+ of"),
    (["instrument.pulse_lengths --pulses 3 --busy-a-core 0"], r"3 pulses of \d"),
    (["instrument.whole_tap --turns 1"], r"Reference \| paced \| \d"),
    (["instrument.replay_speed --minutes 1"], r"60 taps: \d+ x real time"),
    (["instrument.report_speed --taps 200"], r"report.html: \d", "chromium"),
    (["instrument.waits --commands 2"], r"`info MODEL` \| \d"),
    (["learning.accuracy taps/labels.csv --folds 2"], r"a tap \| 96 \|"),
    (["learning.adaptation taps taps/labels.csv --source-steps 2 --only default..no"], r"no labels \| \d"),
    (["learning.classifiers taps/labels.csv --steps 2"], r"densenet \| \d"),
    (["learning.teaching model.tflite taps/few.csv"], r"a tap \| 8 \|"),
    (["learning.training_speed"], r"densenet \| \d"),
    (["verdicts.promise taps --folds 2 --only defaults"], r"taps \| miss rate 0.1 \| \d"),
    (["verdicts.speed densenet_int8.tflite taps --seconds 0"], r"whole tap \| \d"),
]
ELSEWHERE = {
    "tapedge_bench.fuzz": "test_fuzz.py",
    "tapedge_bench.learning.transfer": "test_paper_tables.py",
    "tapedge_bench.verdicts.never_green": "test_never_green.py",
    "tapedge_bench.instrument.real_maps": "test_real_maps.py",
    "tapedge_bench.instrument.live_path": "below",
    "tapedge_training.bundled": "below",
}
NOT_RUN = {
    "tapedge_bench.engine.pretrained": "it downloads two networks, and takes minutes",
    "tapedge_bench.engine.zoo_keras": "it needs TensorFlow",
    "tapedge_bench.engine.mlperf_keras": "it needs TensorFlow",
    "tapedge_bench.instrument.arm64_image": "it needs root, and downloads Debian",
    "tapedge_bench.instrument.pi_install": "it needs root, and downloads Debian",
    "tapedge_bench.instrument.pi_whole_tap": "it runs for minutes under Valgrind; see test_pi_whole_tap.py",
}


def python_module(line, folder):
    done = subprocess.run([sys.executable, "-m", *line.split()], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_command_is_left_out():
    quick = {f"tapedge_bench.{line.split()[0]}" for lines, *_ in QUICK for line in lines}
    assert {module for module, _ in DOCUMENTED} == quick | ELSEWHERE.keys() | NOT_RUN.keys()


@pytest.mark.filterwarnings("ignore:.* found in sys.modules")
@pytest.mark.parametrize(("module", "options"), sorted(each for each in DOCUMENTED if each[1]))
def test_the_documented_options_exist(module, options, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_module(module, run_name="__main__")
    assert set(options) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize("case", QUICK, ids=lambda case: case[0][-1].split()[0])
def test_a_benchmark_runs(case, examples, need):
    lines, expected, *programs = case
    for program in programs:
        need(program)
    rows = (examples / "taps/labels.csv").read_text().splitlines(keepends=True)
    (examples / "taps/few.csv").write_text("".join(rows[:9]))
    *_, printed = (python_module(f"tapedge_bench.{line}", examples) for line in lines)
    assert re.search(expected, printed), printed


def test_the_live_path_is_timed(need, tmp_path):
    """A crowded machine may hear none of so few strikes, which the benchmark says; then it runs again."""
    need("pulseaudio"), need_module("pyaudio")
    command = [sys.executable, "-m", "tapedge_bench.instrument.live_path", "--minutes", "0.02"]
    for _ in range(5):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        if "No strike was heard" not in done.stderr:
            break
    assert "Last sample to LED: p50" in done.stdout, done.stderr


def test_the_bundled_model_can_be_made_again(cli, tmp_path):
    python_module("tapedge_training.bundled --panels 2 --steps 10 --out new.tflite", tmp_path)
    assert "simulat" in cli("info", tmp_path / "new.tflite")[1]
