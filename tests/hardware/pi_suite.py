"""Checks of a built instrument, for its owner. Its name keeps it out of the ordinary test run.

    sudo systemctl stop tapedge@$USER
    pytest -s tests/hardware/pi_suite.py

It fires the coil: stand the instrument on a good panel. It uses your own settings file. The pulse tests read
the coil's pin with `pinctrl`; the one-shot needs an oscilloscope.
"""

import ctypes
import signal
import subprocess
import sys
import threading
import time

import pytest

from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig.coil import Coil
from tapedge.rig.pins import open_pins
from tapedge.rig.rig import open_rig
from tapedge.rig.settings import default_settings_path, load_settings
from tapedge.rig.system import on_a_pi
from tapedge.taps.tap import Framing

# Read on import, before the tests' private folders take the place of the owner's.
SETTINGS = load_settings()
SETTINGS_OPTION = ["--settings", str(default_settings_path())] if default_settings_path().exists() else []


@pytest.fixture(autouse=True)
def a_pi():
    if not on_a_pi():
        pytest.fail("This suite needs a Raspberry Pi with the instrument wired to it.", pytrace=False)


def is_high(pin):
    return "| hi" in subprocess.check_output(["pinctrl", "get", str(pin)], text=True)


def test_doctor_finds_nothing_wrong():
    assert subprocess.run([sys.executable, "-m", "tapedge", "doctor", *SETTINGS_OPTION]).returncode == 0


@pytest.mark.parametrize("name", ["green", "amber", "red", "buzzer"])
def test_each_signal_is_the_one_that_it_is_named_for(name):
    with open_pins(SETTINGS.pins) as wiring:
        wiring.switches[name](True)
        assert input(f"\nIs only the {name} on? [y/n] ").strip().lower() == "y"


def test_a_pulse_ends_on_time_while_python_is_stalled():
    with open_pins(SETTINGS.pins) as wiring:
        coil = Coil(wiring.striker(), SETTINGS.strike.pulse_ms, time.monotonic)
        # Half-way through the pulse, another thread takes the interpreter's lock and keeps it.
        threading.Timer(SETTINGS.strike.pulse_ms / 2000, ctypes.PyDLL(None).usleep, [600_000]).start()
        assert coil.fire() is None and not is_high(SETTINGS.pins.coil)


def test_a_killed_process_leaves_its_outputs_low():
    """With the red light in the coil's place. It needs dtparam=strict_gpiod."""
    program = (
        f"import gpiozero, time; red = gpiozero.LED({SETTINGS.pins.red}); red.on(); print(); time.sleep(9)"
    )
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program], stdout=subprocess.PIPE, cwd="/tmp"
    ) as holder:
        holder.stdout.readline()
        was_high = is_high(SETTINGS.pins.red)
        holder.send_signal(signal.SIGKILL)
    time.sleep(0.2)
    subprocess.run(
        ["pinctrl", "set", str(SETTINGS.pins.red), "pd"], check=True
    )  # as the coil's resistor does
    assert was_high and not is_high(SETTINGS.pins.red)


def test_fifty_steady_strikes_are_all_heard_in_time():
    faults, heard = [], []
    with open_rig("pi", SETTINGS, 48_000) as rig:
        tapper = Tapper(rig, Framing(), lambda *fault: faults.append(fault))
        tapper.armed, give_up = True, time.monotonic() + 60 + 50 / SETTINGS.strike.rate_hz
        print("\nHold the trigger until the tapping stops.")
        while len(heard) < 50 and not faults and not tapper.ended and time.monotonic() < give_up:
            if strike := tapper.step():
                heard.append(tapper.objection() is None and strike.tap is not None)
    assert (faults, heard) == ([], [True] * 50) and not is_high(SETTINGS.pins.coil)
