"""`tapedge doctor`."""

import sys

import numpy as np
import pytest

from support.recordings import knock
from support.rigs import keep_reference
from tapedge.rig import pins, system
from tapedge.rig.mixer import Mixer
from tapedge.tasks import doctor

pytestmark = pytest.mark.usefixtures("own_folders")


def findings(bench, presses=5):
    def script():
        yield 1.3
        for _ in range(presses):
            yield from bench.press(then=0.6)
        yield 60

    keep_reference()
    status = bench.run(script, command="doctor")
    failed = {line[5:22].strip() for line in bench.out.splitlines() if line.startswith("FAIL")}
    assert status == bool(failed)
    return failed


@pytest.fixture
def pi(bench, tmp_path, monkeypatch):
    """A Pi's files, all in order."""
    for name in ("dev/gpiochip0", "dev/snd/pcmC1D0c", "boot/firmware/config.txt", "bin/pinctrl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("dtparam=audio=on\ndtparam=strict_gpiod\n")
    (tmp_path / "bin/pinctrl").chmod(0o755)
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(doctor, "ROOT", tmp_path)
    monkeypatch.setattr(doctor, "PATIENCE_S", 4)
    monkeypatch.setattr(doctor, "BUDGET_MS", 1e6)
    monkeypatch.setattr(system, "on_a_pi", lambda: True)
    bench.mixer = Mixer(1, 12, [])
    return tmp_path


def test_doctor_finds_a_sound_instrument_sound(bench, pi):
    assert findings(bench) == set() and "20 to 20 ms" in bench.out and len(bench.spans("coil")) == 5


def test_doctor_says_how_to_mend_each_fault(bench, pi, monkeypatch):
    (pi / "dev/gpiochip0").unlink()
    (pi / "bin/pinctrl").unlink()
    (pi / "boot/firmware/config.txt").write_text("#dtparam=strict_gpiod\ndtparam=strict_gpiod=off\n")
    monkeypatch.setattr(doctor, "BUDGET_MS", 0)
    monkeypatch.setattr("support.rigs.knock", lambda *arguments: np.clip(9 * knock(*arguments), -1, 1))
    bench.mixer, bench.delay_s = Mixer(1, 12, ["Auto Gain Control"]), 0.08
    wrong = {
        "GPIO permission",
        "stop hook",
        "strict_gpiod",
        "gain control",
        "level",
        "strike to sound",
        "latency",
    }
    assert findings(bench) == wrong
    assert "cset name='Auto Gain Control' off" in bench.out and "max_delay_ms = 8" in bench.out


def test_doctor_believes_the_running_kernel_and_never_strikes_unasked(bench, pi):
    (pi / "sys/module/pinctrl_bcm2835/parameters").mkdir(parents=True)
    (pi / "sys/module/pinctrl_bcm2835/parameters/persist_gpio_outputs").write_text("Y\n")
    (pi / "sys/module/pinctrl_rp1/parameters").mkdir(parents=True)  # a Pi 5's, and not in use
    (pi / "sys/module/pinctrl_rp1/parameters/persist_gpio_outputs").write_text("N\n")
    assert findings(bench, presses=0) == {"strict_gpiod", "level"} and bench.spans("coil") == []


def test_doctor_passes_in_a_container(bench, pi):
    (pi / "bin/pinctrl").unlink()
    (pi / "run/systemd/system").rmdir()
    assert findings(bench) == set() and "note stop hook" in bench.out


def test_doctor_times_the_pulse_and_opens_the_log(bench, pi, monkeypatch):
    (pi / "data/tapedge").mkdir(parents=True)
    (pi / "data/tapedge/inspections.db").write_text("damaged" * 99)
    real = pins._mock_striker
    monkeypatch.setattr(pins, "_mock_striker", lambda coil: lambda length: real(coil)(length) or 2 * length)
    assert findings(bench) == {"strike", "log"} and "lasted 16.0 ms" in bench.out


def test_doctor_hears_a_dead_microphone(bench, pi):
    bench.muted = 0.0
    assert findings(bench) == {"noise floor"} and "battery" in bench.out


def test_doctor_names_the_install_line_for_pyaudio(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyaudio", None)
    status, out, _ = cli("doctor", "--rig", "listen")
    assert status == 1 and "pyaudio is not installed" in out and "-m pip install" in out
