"""The systemd unit, and the instrument's side of it."""

import os
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.rigs import keep_reference
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.rig import halt, pulse, system

UNIT = (Path(__file__).parents[2] / "edge/tapedge@.service").read_text()
LOWER, FLASH, POWER_OFF = (
    shlex.split(line.lstrip("-+").replace("$$", "$"))
    for line in re.findall("(?m)^ExecStopPost=(.*)", UNIT.replace("\\\n", ""))
)


@pytest.fixture
def called(tmp_path):
    """Runs a hook with stand-ins for pinctrl and systemctl, and gives the calls that they got."""
    for name in ("pinctrl", "systemctl"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o755)

    def call(hook, **environment):
        command = [word.replace("%t", str(tmp_path)) for word in hook]
        return subprocess.check_output(
            command, env={"PATH": str(tmp_path), **environment}, text=True
        ).splitlines()

    return call


def test_systemd_accepts_the_unit(need, tmp_path):
    (tmp_path / "tapedge@.service").write_text(UNIT.replace("/opt/tapedge/bin/tapedge", sys.executable))
    command = [need("systemd-analyze"), "verify", tmp_path / "tapedge@.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "tapedge" not in result.stdout + result.stderr
    assert f"LimitRTPRIO={pulse.REAL_TIME_PRIORITY}\n" in UNIT
    assert f"WatchdogSec={system.WATCHDOG_S}\n" in UNIT
    assert f"RestartPreventExitStatus={system.MISTAKE_STATUS} {system.SHUT_DOWN_STATUS}\n" in UNIT


@pytest.fixture
def systemd(bench, monkeypatch):
    """Makes the run a service, and gives all that it has said."""

    def said():
        with suppress(BlockingIOError):
            while True:
                yield channel.recv(100, socket.MSG_DONTWAIT).decode()

    keep_reference()
    monkeypatch.setenv("NOTIFY_SOCKET", f"@tapedge-test-{os.getpid()}")
    monkeypatch.setattr(halt, "RETRY_S", 2.9)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(f"\0tapedge-test-{os.getpid()}")
        yield said


def test_the_service_reports_in_and_its_hook_lowers_the_coil_first(
    bench, systemd, called, tmp_path, monkeypatch
):
    (tmp_path / "tapedge").mkdir()
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path / "tapedge"))
    arguments = re.search(r"ExecStart=\S+ run (.*) \$OPTIONS", UNIT)[1].split()

    def script():
        yield 0.3
        yield from bench.request("use_judge", name="panel")

    assert bench.run(script, *arguments) == 0
    said = list(systemd())
    assert said[0] == "READY=1\nWATCHDOG=1"
    limits_s = [int(each) / 1e6 for each in re.findall(r"USEC=(\d+)", " ".join(said))]
    assert limits_s == [120, 5, 120]  # to load the reference, to tap, and to close the log
    assert called(LOWER) == [f"pinctrl set {pin} op dl" for pin in (17, 22, 23, 24, 25)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data/tapedge/references/panel.json", b"{"),
        ("job.db", b"damaged" * 99),
    ],
    ids=["reference", "log"],
)
def test_a_service_that_cannot_start_flashes_before_it_tries_again(bench, systemd, tmp_path, name, content):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content)
    assert bench.run(lambda: bench.press(60)) == 1
    assert len(bench.spans("red")) == len(bench.spans("amber")) == 7 and Path(name).name in bench.err
    assert bench.spans("coil") == bench.spans("green") == [] and (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize(
    "words",
    [
        "--grid 200",
        "--gird 200x200",
        "--rate nan",
        "--pitch 5",
        "--input a.wav --rig pi",
        "--settings=comma",
        "--setings comma.toml",
    ],
)
def test_a_mistake_flashes_and_is_not_tried_again(bench, systemd, tmp_path, words):
    for name in ("comma", "comma.toml"):
        (tmp_path / name).write_text("[pins]\r\nRed = 24 # coil\r\n[strike]\r\npulse_ms = 8,5", "utf-16")
    assert bench.run(lambda: iter([2 * halt.RETRY_S]), *words.split()) == 0
    assert bench.flashes() == 7 and len(bench.spans("red")) == 14 and "rror: " in bench.err
    assert bench.spans("coil") == bench.spans("green") == []


def test_a_bug_at_the_start_flashes_too(bench, systemd, monkeypatch):
    monkeypatch.setattr(Log, "last_live_job", lambda _: 1 / 0)
    assert bench.run(lambda: iter([60])) == 1 and bench.flashes() == 7 and "ZeroDivisionError" in bench.err


def test_a_failure_after_the_start_is_tried_again_at_once(bench, systemd):
    def script():
        yield 0.3
        raise ZeroDivisionError

    assert bench.run(script) == 1 and len(bench.spans("red")) == 1 and "ZeroDivisionError" in bench.err


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--settings", "coil = 24"),
        ("--settings", "coil = 24\nred = 5,"),
        ("--settings", "pins = {coil = 24, red = 5}\n["),
        ("--settings", "[pins]\nsolenoid = 24\nled_red = 5"),
        ("--setings", "[pins]\ncoil = 24\nred = 24"),
        ("--rig=sim --settings", "["),
    ],
)
def test_no_pin_is_flashed_that_may_be_the_coils(bench, systemd, tmp_path, option, text):
    (tmp_path / "s.toml").write_text(text)
    assert bench.run(lambda: iter([60]), *option.split(), "s.toml") == system.MISTAKE_STATUS
    assert not any(bench.history.values())


def test_a_disk_too_full_for_the_log_to_open_shows_as_a_disk(bench, systemd, monkeypatch):
    def connect(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(halt, "RETRY_S", 2.3)
    assert bench.run(lambda: iter([60])) == 1 and len(bench.spans("red")) == 5


@pytest.mark.parametrize("method", ["last_live_job", "end_job"], ids=["at the start", "at the end"])
def test_the_button_shuts_down_although_the_log_fails(bench, systemd, monkeypatch, method):
    def fail(*_):
        raise DataError("The log fails.")

    def script():
        yield 0.3
        yield from bench.press(60, "button")

    monkeypatch.setattr(Log, method, fail)
    assert bench.run(script) == system.SHUT_DOWN_STATUS and "The log fails" in bench.err


def test_the_page_ends_with_a_run_that_is_killed(own_folders, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "tapedge", "run", "--model=densenet_int8.tflite", "--serve", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "The page is at" in line)
        run.kill()
        run.communicate(timeout=30)  # The page shares the pipe, which closes only when both have ended.


def test_only_the_buttons_status_powers_off(called):
    assert called(POWER_OFF, EXIT_STATUS=str(system.SHUT_DOWN_STATUS)) == ["systemctl --no-block poweroff"]
    assert called(POWER_OFF, EXIT_STATUS="1") == called(POWER_OFF, EXIT_STATUS="KILL") == []


def test_a_pi_gives_no_date_until_its_clock_is_set(tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text("Model\t\t: Raspberry Pi 4 Model B Rev 1.4\n")
    monkeypatch.setattr(system, "BOARD_FILES", (tmp_path / "absent", tmp_path / "cpuinfo"))
    monkeypatch.setattr(system, "CLOCK_IS_SET", tmp_path / "synchronized")
    assert system.on_a_pi() and system.today() == "" and system.pin_driver() == "pinctrl_bcm2835"
    (tmp_path / "synchronized").touch()
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", system.today())
    (tmp_path / "cpuinfo").write_text("Model\t\t: Raspberry Pi 5 Model B Rev 1.0\n")
    assert system.pin_driver() == "pinctrl_rp1"


@pytest.mark.parametrize(("code", "flashes"), [("dumped", True), ("killed", True), ("exited", False)])
def test_only_a_run_that_a_signal_ended_has_its_failure_flashed(called, code, flashes):
    hook = ["/bin/echo" if word.endswith("/python") else word for word in FLASH]
    assert called(hook, EXIT_CODE=code) == [f"-P -m {halt.__name__} $OPTIONS"] * flashes


def test_a_crash_flashes_seven_times_on_the_pins_of_the_settings(bench, tmp_path):
    (tmp_path / "s.toml").write_text("[pins]\nred = 22\ngreen = 24")
    bench.start(lambda: iter([60]))
    halt.show_crash(["--settings", "s.toml"])
    assert len(bench.spans("green")) == len(bench.spans("amber")) == 7
    assert bench.spans("red") == bench.spans("coil") == []


def test_flashing_a_crash_needs_no_library_that_may_have_caused_it(own_folders):
    program = (
        "import sys; sys.modules.update(numpy=None, llvmlite=None, pyaudio=None)\n"
        "from tapedge.rig import halt; halt.CRASH_S = 0; halt.show_crash([])\n"
        "print('gpiozero' in sys.modules)"
    )
    environment = os.environ | {"GPIOZERO_PIN_FACTORY": "mock"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"True\n"
