"""gpiozero's real lgpio back end, over the real lgpio module with only its calls to the kernel replaced."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.rigs import need_module
from tapedge.errors import RigError
from tapedge.rig import pins
from tapedge.rig.pins import open_pins
from tapedge.rig.pulse import native_pulse
from tapedge.rig.settings import load_settings

pytestmark = pytest.mark.usefixtures("own_folders")

WRITE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int)
PI_5 = {11: "gpio-brcmstb@107d508500", 12: "gpio-brcmstb@107d508520", 15: "pinctrl-rp1"}


class Chip:
    """Keeps the calls that concern each line. `labels` are those of the chips, by their numbers."""

    def __init__(self, lgpio, folder):
        self.calls, self.modes, self.taken, self.opened = [], {}, set(), []
        self._lgpio, self._folder = lgpio, folder
        self.label({0: "pinctrl-bcm2711"})

    def label(self, labels):
        self.labels = labels
        for path in self._folder.glob("gpiochip*"):
            path.unlink()
        for number in labels:
            (self._folder / f"gpiochip{number}").touch()

    def gpiochip_open(self, number):
        if not self.labels.get(number):
            raise self._lgpio.error("can not open gpiochip")
        self.opened.append(number)
        return number << 16 | 7

    def gpio_get_chip_info(self, handle):
        return [0, 54, f"gpiochip{handle >> 16}", self.labels[handle >> 16]]

    def gpiochip_close(self, handle):
        self.opened.remove(handle >> 16)

    def write_in_c(self, handle, line, level):
        self.calls.append((line, f"{'high' if level else 'low'} in C on handle {handle}"))
        return 0

    def gpio_claim_input(self, handle, line, flags=0):
        if line in self.taken:
            raise self._lgpio.error("GPIO busy")
        if self.modes.get(line, 2) == 2:  # lgpio leaves a line that is an input already as it is.
            self.modes[line] = flags
            self.calls.append((line, {self._lgpio.SET_PULL_DOWN: "pull down"}.get(flags, "input")))

    def gpio_claim_output(self, handle, line):
        self.modes[line] = 2

    def gpio_free(self, handle, line):
        del self.modes[line]

    def gpio_get_mode(self, handle, line):
        return self.modes[line]

    def gpio_read(self, handle, line):
        return 1

    def gpio_write(self, handle, line, level):
        self.calls.append((line, "high" if level else "low"))

    def gpio_set_debounce_micros(self, *_):
        pass

    def of(self, line):
        return [what for number, what in self.calls if number == line]


@pytest.fixture
def chip(monkeypatch, tmp_path):
    lgpio = need_module("lgpio")
    chip = Chip(lgpio, tmp_path)
    monkeypatch.setattr(pins, "DEVICES", tmp_path)
    for name in vars(Chip):
        if name.startswith("gpio"):
            assert hasattr(lgpio, name)
            monkeypatch.setattr(lgpio, name, getattr(chip, name))
    monkeypatch.setattr("gpiozero.pins.local.get_pi_revision", lambda: 0xC03111)
    monkeypatch.setenv("GPIOZERO_PIN_FACTORY", "native")
    return chip


def test_python_never_raises_the_coil_and_leaves_every_output_pulled_down(chip, monkeypatch):
    library = SimpleNamespace(lgGpioWrite=WRITE(chip.write_in_c))
    monkeypatch.setattr(pins, "ctypes", SimpleNamespace(CDLL=lambda _: library))
    chip.label(PI_5)
    with pytest.raises(ZeroDivisionError), open_pins(load_settings().pins) as wiring:
        wiring.switches["green"](True)
        wiring.striker()(8000)
        raise ZeroDivisionError
    pulse = ["high in C on handle 7", "low in C on handle 7"]
    assert chip.of(17) == ["input", "low", *pulse, "low", "input", "pull down"]
    assert chip.of(22)[2] == "high" and chip.of(22)[-3:] == ["low", "input", "pull down"]
    assert chip.opened == []


def test_the_pulse_reaches_lgpios_c_library_and_reports_its_refusal(chip):
    with open_pins(load_settings().pins) as wiring, pytest.raises(RigError, match=r"GPIO 17.*error -5\)"):
        wiring.striker()(1000)  # The library knows no such handle.


def test_a_late_rise_does_not_shorten_the_pulse_and_a_late_fall_is_measured():
    edges = []

    def write(_handle, _line, level):
        time.sleep(0.007)
        edges.append((level, time.monotonic()))
        return 0

    lasted_us = native_pulse(WRITE(write), 0, 17)(8000)
    (first, rose), (second, fell) = edges
    assert (first, second) == (1, 0) and 8000 + 7000 <= (fell - rose) * 1e6 <= lasted_us


@pytest.mark.parametrize("allowed", [True, False])
def test_the_pulse_has_real_time_priority_where_it_may(monkeypatch, allowed):
    def schedule(_thread, policy, _priority):
        if not allowed:
            raise PermissionError
        steps.append({os.SCHED_FIFO: "ahead", os.sched_getscheduler(0): "as before"}[policy])

    steps = []
    monkeypatch.setattr(os, "sched_setscheduler", schedule)
    native_pulse(WRITE(lambda _handle, _line, level: steps.append(level) or 0), 0, 17)(1000)
    assert steps == (["ahead", 1, 0, "as before"] if allowed else [1, 0])


@pytest.mark.parametrize(
    ("labels", "number"),
    [
        (PI_5, 15),
        ({0: "gpio-brcmstb@107d508500", 4: "pinctrl-rp1"}, 4),
        ({0: None, 1: "raspberrypi-exp-gpio", 2: "pinctrl-bcm2835"}, 2),
    ],
)
def test_the_headers_chip_is_found_by_its_label(chip, labels, number):
    chip.label(labels)
    with open_pins(load_settings().pins):
        assert chip.opened == [number]


def test_a_busy_pin_is_named_and_the_rest_are_released(chip):
    chip.taken.add(24)
    with pytest.raises(RigError, match=r"pins.red = 24.*GPIO busy"), open_pins(load_settings().pins):
        pass
    assert chip.of(17)[-1] == "pull down"


@pytest.mark.parametrize(
    ("labels", "advice"),
    [({0: None}, "adduser"), ({}, "none.*--device"), ({0: "ftdi-cbus"}, "ftdi-cbus.*--device")],
)
def test_no_other_chip_or_back_end_takes_over(chip, labels, advice):
    chip.label(labels)
    with pytest.raises(RigError, match=advice), open_pins(load_settings().pins):
        pass
    assert chip.calls == chip.opened == []


def test_the_empty_lgpio_release_is_refused(chip, monkeypatch):
    monkeypatch.delattr("lgpio.gpio_write")
    with pytest.raises(RigError, match=r"lgpio>=0\.2\.2"), open_pins(load_settings().pins):
        pass


def test_lgpio_neither_needs_nor_changes_the_working_directory(tmp_path):
    need_module("lgpio")
    program = (
        "import os, contextlib, tapedge.rig.pins as pins\n"
        "with contextlib.suppress(pins.RigError), contextlib.ExitStack() as s: pins._lgpio_factory(s)\n"
        "print(os.getcwd())"
    )
    (tmp_path / "elsewhere").mkdir()
    environment = {**os.environ, "LG_WD": str(tmp_path / "elsewhere")}
    out = subprocess.check_output([sys.executable, "-c", program], cwd="/proc", env=environment, text=True)
    assert out == "/proc\n" and not list(Path(tmp_path, "elsewhere").iterdir())


def test_a_light_on_a_pin_with_a_fixed_pull_up_is_let_go(chip):
    with open_pins(load_settings().pins.model_copy(update={"red": 2})):
        pass
    assert chip.of(2)[-2:] == ["low", "input"]
