"""Real PyAudio and PortAudio, recording in real time from a PulseAudio null sink.

A busy machine may drop samples or miss a deadline, and the instrument must then say `retap`. So each test
goes on tapping until it has seen what it looks for, and demands that nothing wrong came before.
"""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from support.recordings import knock
from support.rigs import heard, need_module
from tapedge.inspection.log.database import Log
from tapedge_bench.instrument import null_sink
from tapedge_bench.instrument.mock_instrument import RELEASED, STRUCK, mock_instrument
from tapedge_calibration.reference import fit_reference

GIVE_UP_S = 90


@pytest.fixture
def sink(need, own_folders, monkeypatch):
    need("pulseaudio"), need("pacat"), need_module("pyaudio")
    monkeypatch.setattr(null_sink, "ROOM_RMS", 1e-4)
    with null_sink.null_sink() as sink:
        monkeypatch.setenv("XDG_DATA_HOME", sink.environment["XDG_DATA_HOME"])
        fit_reference("panel", heard("sound", 40), heard("cracked", 10)).save()
        yield sink


@pytest.fixture
def deadline():
    """Kills a process that takes too long, which ends the wait for its output."""
    timers = []
    yield lambda process: (timers.append(threading.Timer(GIVE_UP_S, process.kill)), timers[-1].start())
    for timer in timers:
        timer.cancel()


def verdicts_until(run, wanted):
    verdicts = []
    while wanted not in verdicts:
        verdicts.append(json.loads(run.stdout.readline())["verdict"])
    return verdicts


def test_the_coil_is_heard_judged_and_left_off_by_sigterm(sink, deadline):
    Path("s.toml").write_text("[strike]\nmax_delay_ms = 400\n")
    rng, under = np.random.default_rng(0), ["cracked"]
    options = ("--settings", "s.toml", "--log", "job.db")
    with mock_instrument(sink, lambda: knock(rng, under[0], 4096), *options) as (run, edges):
        deadline(run)
        verdicts = verdicts_until(run, "defect")
        assert not {"pass", "match"} & set(verdicts)
        under[0] = "sound"
        verdicts += verdicts_until(run, "match")
        run.send_signal(signal.SIGTERM)
        verdicts += [json.loads(line)["verdict"] for line in run.stdout]
        assert run.wait() == 0
    assert edges == [STRUCK, RELEASED] * (len(edges) // 2)
    with Log(Path("job.db")) as log:
        assert [entry.verdict for entry in log.entries(1)] == verdicts


def test_a_laptop_listens_and_carries_on_when_its_microphone_returns(sink, deadline):
    rng, done = np.random.default_rng(0), threading.Event()
    plugged = threading.Lock()

    def tap():
        while not done.wait(0.4):
            with plugged:
                sink.play(knock(rng, "sound", 4096))

    command = [sys.executable, "-m", "tapedge", "run", "--rig", "listen", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=sink.environment, **pipes) as run:
        deadline(run)
        (hand := threading.Thread(target=tap)).start()
        try:
            verdicts_until(run, "match")
            with plugged:
                sink.unplug()
                next(line for line in run.stderr if "FAULT (unplugged)" in line)
                sink.plug_in()
            next(line for line in run.stderr if "(unplugged) is over" in line)
            verdicts_until(run, "match")
        finally:
            done.set()
            hand.join()
            run.send_signal(signal.SIGINT)
        assert run.wait() == 0
    with Log(Path(sink.environment["XDG_DATA_HOME"], "tapedge/inspections.db")) as log:
        assert {"fault", "recovery"} == {event.kind for event in log.events() if event.label == "unplugged"}
