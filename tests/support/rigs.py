"""The real command line on gpiozero's mock pins, with a made-up microphone and a clock that it alone moves.

A script is a generator that yields seconds to let pass, or a condition to wait for. The run ends with it.
"""

import importlib.util
import json
import signal
import time
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import soxr
from gpiozero import Device
from gpiozero.pins import mock

from support.recordings import knock
from support.skipping import lacking
from tapedge.inspection.log import writer
from tapedge.inspection.log.database import Log
from tapedge.inspection.sources import tapper
from tapedge.rig import halt, pins, rig
from tapedge.rig.microphone import Block
from tapedge.taps.detector import find_taps
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import TapSet
from tapedge_calibration.reference import fit_reference

PINS = {"coil": 17, "green": 22, "amber": 23, "red": 24, "buzzer": 25, "trigger": 27, "button": 26}
BLOCK = 256
NOISE = 3e-4


def need_module(name):
    """A module of the `pi` extra. Without it a test skips, or fails in CI."""
    if not importlib.util.find_spec(name):
        lacking(f"{name} is not installed")
    return importlib.import_module(name)


def heard(label, count, taps_a_spot=5):
    """Knocks as the detector cuts them from a stream."""
    rng = np.random.default_rng(1)
    samples = np.float32(NOISE * rng.normal(size=(count, 16_000)))
    samples[:, 4000:8096] += [knock(rng, label, 4096) for _ in range(count)]
    taps = list(find_taps([samples.ravel()], Framing()))
    return TapSet.of(taps, Framing(), label, spots=np.arange(count) // taps_a_spot)


@cache
def _fitted(name, tested, equipment):
    defects = heard("cracked", 24, taps_a_spot=1) if tested else None
    return fit_reference(name, heard("sound", 40), defects, equipment)


def keep_reference(name="panel", tested=True, equipment=None):
    """A tested one has seen enough flaws to give `pass`."""
    _fitted(name, tested, equipment).save()


def until(condition):
    """A step of a script that waits in real time, for the log's thread."""
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.002)
    yield 0.02


class Bench:
    """`under` is what the striker hits: a label, or None for thin air."""

    name, inputs = "Bench microphone", ("Bench microphone",)

    def __init__(self, cli, folder):
        self._cli, self.log_path = cli, folder / "job.db"
        self.now, self.rate_hz, self.under, self.delay_s = 100.0, 48_000, "sound", 0.02
        self.trouble, self.mixer, self.muted, self.gap = "", None, False, False
        self.history = {name: [] for name in PINS}
        self._rng, self._ahead = np.random.default_rng(0), np.zeros(100_000, np.float32)

    def start(self, script):
        self._script, self._waiting, self._started = script(), lambda: True, self.now

    def run(self, script, *arguments, command="run"):
        """Gives the exit status; .printed, .out and .err hold what was said."""
        self.start(script)
        logged = ("--json", "--log", self.log_path) if command == "run" else ()
        status, self.out, self.err = self._cli(command, *logged, *arguments)
        self.printed = [json.loads(line) for line in self.out.splitlines() if line.startswith("{")]
        return status

    def read(self):
        assert self.now < self._started + 120, "the script waits for something that does not happen"
        while self._script and self._waiting():
            step = next(self._script, None)
            if step is None:
                self._script = None
                signal.raise_signal(signal.SIGINT)
            until = self.now + step if isinstance(step, float | int) else None
            self._waiting = step if until is None else lambda until=until: self.now >= until
        self.now += BLOCK / self.rate_hz
        samples = self._ahead[:BLOCK] + np.float32(NOISE * self._rng.normal(size=BLOCK))
        self._ahead[:-BLOCK] = self._ahead[BLOCK:]
        if self.history["buzzer"][-1:] and self.history["buzzer"][-1][1]:
            samples += np.float32(0.2 * np.sin(np.arange(BLOCK) * np.pi / 8))
        if self.muted is not False:
            samples[:] = self.muted
        gap, self.gap = self.gap, False
        return None if self.trouble else Block(samples, self.rate_hz, time.perf_counter(), gap)

    def behind(self):
        return False

    def close(self):
        pass

    def knock(self, label="sound", after_s=0.0, gain=1.0):
        sound = knock(self._rng, label, 4096)
        if self.rate_hz != 48_000:
            sound = soxr.resample(sound, 48_000, self.rate_hz)
        self._ahead[round(after_s * self.rate_hz) :][: len(sound)] += gain * sound

    def changed(self, number, on):
        name = next(name for name, pin in PINS.items() if pin == number)
        self.history[name].append((self.now, on))
        if name == "coil" and on and self.under:
            self.knock(self.under, self.delay_s)

    def press(self, seconds=0.1, name="trigger", then=0.4):
        Device.pin_factory.pin(PINS[name]).drive_low()
        yield seconds
        Device.pin_factory.pin(PINS[name]).drive_high()
        yield then

    def hold(self):
        Device.pin_factory.pin(PINS["trigger"]).drive_low()

    def release(self):
        Device.pin_factory.pin(PINS["trigger"]).drive_high()

    def tap_spot(self, count=5):
        edges = len(self.history["coil"]) + 2 * count
        self.hold()
        yield lambda: len(self.history["coil"]) == edges
        self.release()
        yield 3.5

    def request(self, action, **data):
        """As the page does. The clock stands while the log's thread fetches it."""
        with Log(self.log_path) as log:
            while log.status() is None or self.writer._written_status != self.writer._status:
                time.sleep(0.002)
            status = log.status()
            seq = log.request(action, **{"job": status.job, "position": status.position} | data)
        while self.writer._last_event < seq or not self.writer.requests:
            time.sleep(0.002)
        yield lambda: not self.writer.requests
        yield 0.3

    def spans(self, name):
        """(start, length) in seconds of each time that an output was on. It must have ended off."""
        times, states = zip(*self.history[name], strict=True) if self.history[name] else ((), ())
        assert list(states) == [True, False] * (len(states) // 2)
        return [(on, off - on) for on, off in zip(times[::2], times[1::2], strict=True)]

    def flashes(self):
        """How many times red flashed before its first pause, with amber beside it each time."""
        starts = np.array([start for start, _ in self.spans("red")])
        assert all(any(on <= start < on + length for on, length in self.spans("amber")) for start in starts)
        return int(np.argmax(np.append(np.diff(starts), 9) > 0.5)) + 1

    def assert_all_off(self):
        for name in ("coil", "green", "amber", "red", "buzzer"):
            pin = Device.pin_factory.pin(PINS[name])
            assert (pin.state, pin.function, pin.pull) == (False, "input", "down")
            self.spans(name)

    def lit(self):
        return {
            name
            for name in ("green", "amber", "red")
            if self.history[name][-1:] and self.history[name][-1][1]
        }

    def verdicts(self):
        return [tap["verdict"] for tap in self.printed]

    def events(self, *kinds):
        with Log(self.log_path) as log:
            return [event for event in log.events() if event.kind in kinds]


@pytest.fixture
def own_folders(monkeypatch, tmp_path):
    """No reference, settings or log of another test."""
    for kind in ("CONFIG", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind.lower()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bench(cli, own_folders, monkeypatch, tmp_path):
    bench = Bench(cli, tmp_path)

    class Pin(mock.MockPin):
        def _change_state(self, value):
            if changed := super()._change_state(value):
                bench.changed(int(self.info.name[4:]), value)
            return changed

    def pulse_for(seconds):
        """The pulse's length shows in the history, though the loop does not wait for it."""
        bench.history["coil"][-1] = (bench.now - seconds, True)

    def remember(made, *arguments, start=writer.LogWriter.__init__, **options):
        bench.writer = made
        start(made, *arguments, **options)

    monkeypatch.setenv("GPIOZERO_PIN_FACTORY", "mock")
    monkeypatch.setattr(Device, "pin_factory", mock.MockFactory(pin_class=Pin))
    monkeypatch.setattr(rig, "LiveMicrophone", lambda *_, **__: bench)
    monkeypatch.setattr(rig, "time", SimpleNamespace(monotonic=lambda: bench.now))
    monkeypatch.setattr(
        halt, "time", SimpleNamespace(monotonic=lambda: bench.now, sleep=lambda _: bench.read())
    )
    monkeypatch.setattr(pins, "time", SimpleNamespace(sleep=pulse_for))
    monkeypatch.setattr(writer.LogWriter, "__init__", remember)
    monkeypatch.setattr(writer, "POLL_S", 0.005)
    monkeypatch.setattr(writer, "BACKLOG", 10_000)
    monkeypatch.setattr(tapper, "ALARM_S", 0.05)
    return bench


@pytest.fixture
def reference(bench):
    keep_reference()
