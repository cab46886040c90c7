"""`record`, `reference` and `doctor`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from support.recordings import RATE, knock, knocks, stream, write_table
from support.rigs import keep_reference
from tapedge.graph.card import Equipment
from tapedge.inspection.judging.reference import load_reference
from tapedge.inspection.tasks import doctor
from tapedge.rig import system
from tapedge.rig.mixer import Mixer
from tapedge.taps.audio import write_wav
from tapedge.taps.dataset import load_taps
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tap import Framing

pytestmark = pytest.mark.usefixtures("own_folders")


def test_record_counts_good_taps_aloud_and_adds_to_valid_data(bench):
    def with_a_miss():
        yield 0.3
        for bench.under in ("sound", None, "sound", "sound"):
            yield from bench.press(then=0.6)
        yield 60

    def broken_off():
        yield 0.3
        bench.knock("cracked")
        yield 0.15

    assert (
        bench.run(with_a_miss, "d", "--label", "sound", "--specimen", "A", "--taps", 3, command="record") == 0
    )
    assert "3 of 3" in bench.err and "again: the strike was not heard" in bench.err
    assert len(bench.spans("buzzer")) == 1 + 2 + 1 + 3 and bench.spans("green") == []
    assert equipment_of(Path("d")) == Equipment(microphone=bench.name, pulse_ms=8)
    bench.run(broken_off, "d", "--label", "cracked", "--specimen", "B", "--rig", "listen", command="record")
    assert "Added 1 taps" in bench.out and "equipment differs" in bench.err
    taps = load_taps(Path("d"), Framing())
    assert list(zip(taps.labels, taps.specimens, strict=True)) == [("sound", "A")] * 3 + [("cracked", "B")]
    assert len(set(taps.spots)) == 2 and not taps.simulated
    assert equipment_of(Path("d/labels.csv")) == Equipment(microphone=bench.name)


def test_simulated_taps_stay_marked(cli):
    assert cli("record", "d", "--label", "sound", "--specimen", "A", "--taps", 2, "--rig", "sim")[0] == 0
    assert load_taps(Path("d"), Framing()).simulated
    assert "2 simulated taps" in cli("run", "--model", "densenet_int8.tflite", "--input", "d")[1]
    assert cli("reference", "--rig", "sim")[0] == 0 and "SIMULATED" in cli("reference", "--list")[1]


def test_a_reference_by_hand_then_on_defects_then_checked(bench):
    def tapping(label, spots):
        def script():
            for _ in range(spots):
                yield 0.3
                for _ in range(5):
                    bench.knock(label)
                    yield 0.7
                yield 1.0
            yield 60

        return script

    def reference(script, *options):
        return bench.run(script, "wing", "--rig", "listen", *options, command="reference")

    assert reference(tapping("sound", 3), "--spots", 3) == 0 and "False calls" in bench.out
    card = load_reference("wing").card
    assert not card.thresholds.tested and card.equipment == Equipment(microphone=bench.name, pulse_ms=0)
    assert reference(tapping("sound", 3)) == 1 and "already" in bench.err
    assert bench.run(tapping("cracked", 2), "--defects", command="reference") == 1 and "pulse_ms" in bench.err
    assert (
        reference(tapping("cracked", 2), "--defects") == 0 and load_reference("wing").card.thresholds.tested
    )
    assert reference(tapping("sound", 1), "--check") == 0 and "drift" in bench.out
    assert reference(tapping("cracked", 1), "--check") == 1 and "FAILED" in bench.out


def test_too_few_spots_are_refused_before_any_tapping(bench):
    assert bench.run(lambda: iter([60]), "--spots", 2, command="reference") == 1
    assert "3" in bench.err and "Tap" not in bench.err


def test_a_reference_from_recordings_or_from_data(cli, tmp_path):
    rng = np.random.default_rng(0)
    for spot in "abc":
        write_wav(Path(f"{spot}.wav"), stream([knock(rng) for _ in range(6)], np.arange(1, 7) * 0.4), RATE)
    assert cli("reference", "plain", "--input", "a.wav", "--input", "b.wav", "--input", "c.wav")[0] == 0
    assert json.loads(cli("run", "--input", "a.wav", "--json", "--taps", 1)[1])["verdict"] == "match"
    for name in ((), ("named",)):
        assert "18 taps on 3 good spots" in cli("reference", *name, "--input", "a.wav", "b.wav", "c.wav")[1]
    assert load_reference().name == "named"
    table = write_table(tmp_path / "d", knocks(20))
    assert cli("reference", "tested", "--input", table)[0] == 0 and load_reference().card.thresholds.tested
    table = write_table(tmp_path / "e", knocks(10, ("one", "other")))
    status, _, err = cli("reference", "--input", table)
    assert status == 1 and "--sound" in err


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
    assert "cset name='Auto Gain Control' off" in bench.out and "max_delay_ms = 10" in bench.out


def test_doctor_believes_the_running_kernel_and_never_strikes_unasked(bench, pi):
    (pi / "sys/module/pinctrl_bcm2835/parameters").mkdir(parents=True)
    (pi / "sys/module/pinctrl_bcm2835/parameters/persist_gpio_outputs").write_text("Y\n")
    (pi / "sys/module/pinctrl_rp1/parameters").mkdir(parents=True)  # a Pi 5's, and not in use
    (pi / "sys/module/pinctrl_rp1/parameters/persist_gpio_outputs").write_text("N\n")
    assert findings(bench, presses=0) == {"strict_gpiod", "level"} and bench.spans("coil") == []


def test_doctor_allows_for_lgpios_wait_and_opens_the_log(bench, pi):
    (pi / "data/tapedge").mkdir(parents=True)
    (pi / "data/tapedge/inspections.db").write_text("damaged" * 99)
    bench.delay_s = 0.04
    assert findings(bench) == {"strike to sound", "log"} and "at worst 60" in bench.out


def test_doctor_hears_a_dead_microphone(bench, pi):
    bench.muted = 0.0
    assert findings(bench) == {"noise floor"} and "battery" in bench.out


def test_doctor_names_the_install_line_for_pyaudio(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyaudio", None)
    status, out, _ = cli("doctor", "--rig", "listen")
    assert status == 1 and "pyaudio is not installed" in out and "-m pip install" in out
