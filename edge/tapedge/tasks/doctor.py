"""`tapedge doctor`: what is wrong with the set-up, and how to mend it. It strikes only on the trigger."""

import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tapedge.errors import DataError, RigError, SettingsError
from tapedge.extras import EXTRA_OF_MODULE, how_to_install
from tapedge.files import write_atomically
from tapedge.inspection.judges import choose_model, choose_reference
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.file import default_log_path
from tapedge.inspection.sources.source import Heard
from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig import system
from tapedge.rig.pins import has_pins
from tapedge.rig.rig import Rig, open_rig
from tapedge.rig.settings import TEMPLATE, Settings, default_settings_path, load_settings
from tapedge.taps.tap import Tap
from tapedge.terminal import say

ROOT = Path("/")
BUDGET_MS = 17.0
TAPS = 5
QUIET_S = 1.1
PATIENCE_S = 15.0
LONGEST_DELAY_MS = 500.0
NOISIEST_DB = -45.0
QUIETEST_PEAK_DB = -45.0
LEAST_CONTRAST_DB = 30.0


class Finding(NamedTuple):
    state: Literal["ok", "note", "FAIL"]
    name: str
    text: str
    fix: str = ""


def _finding(good: bool, name: str, text: str, fix: str) -> Finding:
    return Finding("ok", name, text) if good else Finding("FAIL", name, text, fix)


def write_settings(path: Path | None) -> Path:
    path = path or default_settings_path()
    if path.exists():
        raise SettingsError(f"{path} exists already; edit it, or delete it first.")
    write_atomically(path, TEMPLATE.read_bytes())
    return path


def examine(model: Path | None, kind: str | None, settings_path: Path | None) -> Iterator[Finding]:
    kind = kind or ("pi" if has_pins() else "listen")
    try:
        settings = load_settings(settings_path)
    except SettingsError as error:
        yield Finding("FAIL", "settings", str(error), "Mend that line.")
        return
    path = settings_path or default_settings_path()
    yield Finding(
        "ok", "settings", str(path) if path.exists() else "the defaults; --init writes them to a file"
    )
    if kind == "sim":
        yield Finding("note", "rig", "SIMULATED: what follows says nothing of your hardware")
    yield from _log(default_log_path())
    if kind != "sim" and system.on_a_pi():
        yield from _board()
    judge, info = (
        choose_reference(simulated=kind == "sim")
        if model is None and list_references()
        else choose_model(model or Path("densenet_int8.tflite"))
    )
    taps: list[Tap] = []
    # So that a delay beyond the setting is measured, and not taken for a miss.
    patient = settings.strike.model_copy(update={"max_delay_ms": LONGEST_DELAY_MS})
    try:
        with open_rig(kind, settings.model_copy(update={"strike": patient}), judge.framing.rate_hz) as rig:
            yield from _pins(rig)
            yield from _microphone(rig, judge, settings, taps)
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_OF_MODULE:
            raise
        yield Finding("FAIL", "libraries", f"{error.name} is not installed", how_to_install(error.name))
    except RigError as error:
        yield Finding("FAIL", "rig", str(error), "Then run tapedge doctor again.")
    yield _latency(judge, info.name, taps)


def _log(path: Path) -> Iterator[Finding]:
    try:
        if path.exists() and path.stat().st_size:
            with Log(path) as log:
                yield Finding("ok", "log", f"{path} holds {len(log.jobs()):,} jobs")
    except DataError as error:
        yield Finding("FAIL", "log", str(error), "Move it and its -wal file aside; a new log is then begun.")


def _board() -> Iterator[Finding]:
    for name, pattern, group in (("GPIO", "dev/gpiochip*", "gpio"), ("sound", "dev/snd/pcm*c", "audio")):
        usable = any(os.access(device, os.R_OK | os.W_OK) for device in ROOT.glob(pattern))
        fix = f"If /{pattern} exists, run `sudo adduser $USER {group}` and log in again."
        yield _finding(usable, f"{name} permission", f"/{pattern} is {'' if usable else 'not '}usable", fix)
    strict = _strict_gpiod()
    text = "a killed program's pins are released" if strict else "a killed program could leave the coil on"
    fix = "Add the line dtparam=strict_gpiod to /boot/firmware/config.txt, and reboot."
    yield _finding(strict, "strict_gpiod", text, fix)
    if not (ROOT / "run/systemd/system").is_dir():
        text = "none without systemd, as in a container: after a kill, strict_gpiod and the one-shot remain"
        yield Finding("note", "stop hook", text)
        return
    found = shutil.which("pinctrl")
    text = found or "pinctrl, which the service's stop hook needs, is missing"
    yield _finding(bool(found), "stop hook", text, "Run `sudo apt install raspi-utils`.")


def _strict_gpiod() -> bool:
    """What the running kernel says; failing that, what the next boot will be told."""
    persists = ROOT / "sys/module" / system.pin_driver() / "parameters/persist_gpio_outputs"
    if persists.exists():
        return persists.read_text().strip() == "N"
    config = ROOT / "boot/firmware/config.txt"
    text = config.read_text(errors="replace") if config.exists() else ""
    return bool(
        re.search(r"(?m)^\s*dtparam=(?:[^#\n]*,)?strict_gpiod(?:=(?:on|1|true|yes))?\s*(?:,|$)", text)
    )


def _pins(rig: Rig) -> Iterator[Finding]:
    if rig.button is None:
        yield Finding("note", "pins", "none: there is no coil, light or button here")
        return
    yield Finding("ok", "pins", ", ".join(f"{name} {pin}" for name, pin in rig.settings.pins))
    for name, button in (("trigger", rig.trigger), ("button", rig.button)):
        if button and button.down:
            fix = f"Release it, or wire it to close pins.{name} to ground only when pressed."
            yield Finding("FAIL", name, "it reads as pressed", fix)


def _microphone(rig: Rig, judge: Judge, settings: Settings, taps: list[Tap]) -> Iterator[Finding]:
    microphone, tapper = rig.microphone, Tapper(rig, judge.framing, lambda *_: None)
    say("Keep quiet for a second.")
    tapper.idle(rig.clock() + QUIET_S)
    text = f"{microphone.name!r} at {tapper.tape.rate_hz:,} Hz, of {', '.join(map(repr, microphone.inputs))}"
    if settings.microphone.name or rig.simulated:
        yield Finding("ok", "microphone", text)
    else:
        yield Finding("note", "microphone", text, "Set microphone.name, so that no other takes its place.")
    yield _gain_control(rig)
    with np.errstate(all="ignore"):
        noise_db = _decibels(float(tapper.tape.latest(QUIET_S / 2).std()))
    if not noise_db > -180:
        fix = "Unmute it in alsamixer, and check its supply: a weak battery can leave it sending zeros."
        yield Finding("FAIL", "noise floor", "the microphone is silent", fix)
        return
    fix = "Lower the gain in alsamixer, find a quieter place, or shield the microphone from wind."
    yield _finding(noise_db <= NOISIEST_DB, "noise floor", f"{noise_db:.0f} dB of full scale", fix)

    heard, objections = _listen(tapper)
    taps += [each.tap for each in heard if each.tap]
    if not taps or len(taps) < len(heard):
        fix = "Tap when asked, harder or nearer the microphone; check the coil's supply, fuse and gap."
        yield Finding("FAIL", "level", f"only {len(taps)} of {TAPS} taps were heard", fix)
    if taps:
        yield _level(taps, noise_db)
    if delays_ms := [each.delay_s * 1000 for each in heard if each.delay_s is not None]:
        yield _delay(delays_ms, settings.strike.max_delay_ms)
    for misfire in sorted(objections - set(tapper.faults.values()))[:1]:
        fix = "Stop other busy programs, or allow real-time priority: `ulimit -r` should print 10."
        yield Finding("FAIL", "strike", misfire, fix)
    for fault, cause in tapper.faults.items():
        yield Finding("FAIL", fault.name.lower(), cause, "Check the cable, and stop other busy programs.")


def _delay(delays_ms: list[float], limit_ms: float) -> Finding:
    worst_ms = max(delays_ms)
    text = f"{min(delays_ms):.0f} to {worst_ms:.0f} ms; the limit is {limit_ms:g}"
    fix = f"Set strike.max_delay_ms = {math.ceil(worst_ms + 5)}, or shorten the striker's travel."
    return _finding(worst_ms <= limit_ms, "strike to sound", text, fix)


def _gain_control(rig: Rig) -> Finding:
    if (mixer := rig.microphone.mixer) is None:
        fix = "Choose a hardware input and install alsa-utils, or turn off automatic gain by hand."
        return Finding("note", "gain control", "the microphone's mixer cannot be read", fix)
    if mixer.automatic:
        fix = f"Run: amixer -c {mixer.card} cset name='{mixer.automatic[0]}' off; sudo alsactl store"
        return Finding("FAIL", "gain control", "automatic gain is on, and changes how taps decay", fix)
    return Finding("ok", "gain control", "fixed" if mixer.gain is None else f"fixed, at {mixer.gain:g}")


def _listen(tapper: Tapper) -> tuple[list[Heard], set[str]]:
    """The strikes, and the rig's reasons to have any of them repeated."""
    say(f"{'Press the trigger' if tapper.rig.coil else 'Tap'} {TAPS} times on a good panel.")
    heard: list[Heard] = []
    objections: set[str] = set()
    tapper.armed, give_up = True, tapper.rig.clock() + PATIENCE_S
    while len(heard) < TAPS and tapper.rig.clock() < give_up and not tapper.ended:
        if each := tapper.step():
            if objection := tapper.objection():
                objections.add(objection)
            heard.append(each)
    return heard, objections


def _level(taps: list[Tap], noise_db: float) -> Finding:
    peak_db = _decibels(float(np.median([np.abs(tap.window).max() for tap in taps])))
    text = f"taps peak at {peak_db:.0f} dB of full scale, {peak_db - noise_db:.0f} dB above the noise"
    if peak_db > -1:
        return Finding("FAIL", "level", text, "They clip: lower the gain in alsamixer, or shorten the pulse.")
    loud_enough = peak_db >= QUIETEST_PEAK_DB and peak_db - noise_db >= LEAST_CONTRAST_DB
    return _finding(loud_enough, "level", text, "Move the microphone nearer, or lengthen strike.pulse_ms.")


def _latency(judge: Judge, name: str, taps: list[Tap]) -> Finding:
    taps = taps or [Tap(np.hanning(judge.framing.length).astype(np.float32))]
    times_ms = []
    for number in range(100):
        tap, start = taps[number % len(taps)], time.perf_counter()
        judge.judge(tap)
        times_ms.append((time.perf_counter() - start) * 1000)
    p99_ms = float(np.percentile(times_ms, 99))
    text = f"{name} takes {p99_ms:.2f} ms a verdict (p99); the budget is {BUDGET_MS:g}"
    return _finding(
        p99_ms <= BUDGET_MS, "latency", text, "Use an int8 model; `tapedge bench` shows each stage."
    )


def _decibels(amplitude: float) -> float:
    return 20 * math.log10(amplitude + 1e-10)
