"""The machine that the instrument runs on: its board, its clock, systemd and signals."""

import os
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

BOARD_FILES = (Path("/proc/device-tree/model"), Path("/proc/cpuinfo"))  # a container sees only the second
SOUND_CARDS = Path("/sys/class/sound")
CLOCK_IS_SET = Path("/run/systemd/timesync/synchronized")

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP")
"""Ctrl-Z is among them, as it would freeze a light, or the coil in the middle of a pulse."""

WATCHDOG_S = 5
SLOW_WATCHDOG_S = 120
MISTAKE_STATUS = 2
"""The exit status after which the systemd unit does not try again."""
SHUT_DOWN_STATUS = 10
"""The exit status on which the systemd unit powers the Pi off."""


def _board() -> bytes:
    return b"".join(path.read_bytes() for path in BOARD_FILES if path.exists())


def on_a_pi() -> bool:
    return b"Raspberry Pi" in _board()


def pin_driver() -> str:
    """The kernel's driver for the header. Every Pi's kernel may hold both."""
    return "pinctrl_rp1" if re.search(rb"Raspberry Pi (Compute Module )?5", _board()) else "pinctrl_bcm2835"


def has_i2s_card() -> bool:
    """An overlay has switched an I2S microphone on."""
    names = " ".join(path.read_text(errors="replace") for path in SOUND_CARDS.glob("card*/id"))
    return bool(re.search("googlevoi|i2s|adau7002", names, re.IGNORECASE))


def today() -> str:
    """The date, or nothing on a Pi whose clock no server has set."""
    return date.today().isoformat() if CLOCK_IS_SET.exists() or not on_a_pi() else ""


def in_service() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


class Watchdog:
    """Tells systemd that the loop is turning. Does nothing outside a service."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._fed_at: float | None = None

    def feed(self) -> None:
        if self._address and (self._fed_at is None or time.monotonic() > self._fed_at + 1):
            self._send("READY=1\nWATCHDOG=1" if self._fed_at is None else "WATCHDOG=1")
            self._fed_at = time.monotonic()

    def relax(self) -> None:
        """Allow the loop a long absence. Only while the coil cannot fire."""
        self._send(f"WATCHDOG_USEC={SLOW_WATCHDOG_S * 10**6}")

    @contextmanager
    def slow(self) -> Iterator[None]:
        """For work that keeps the loop away while the coil is idle, such as compiling a model."""
        self.relax()
        try:
            yield
        finally:
            self._send(f"WATCHDOG=1\nWATCHDOG_USEC={WATCHDOG_S * 10**6}")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """`STOP_SIGNALS` set the event, so that the loop ends between two steps and cleans up.

    A second signal interrupts at once. Under `nohup`, a hang-up stays ignored.
    Never `wait` on the event: a handler that ran inside that call would deadlock on its lock.
    """
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = [
        number
        for number in signal.Signals
        if number.name in STOP_SIGNALS
        and (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN)
    ]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
