"""Continuous recording through PyAudio.

PortAudio's callback fills a bounded ring; a blocking `read` would close on an overflow, or hide it.
A thread of its own opens, watches and reopens the device, since those calls can hang after a USB fault.
"""

import ctypes
import queue
import re
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tapedge.arrays import Floats
from tapedge.errors import RigError
from tapedge.rig import system
from tapedge.rig.mixer import Mixer, card_of, read_mixer, watch_mixer
from tapedge.taps.audio import LiveChannel
from tapedge.taps.spreadsheet import folded

BLOCK_FRAMES = 256
RING_S = 2.0
READ_WAIT_S = 0.02
STALL_S = 1.0
RETRY_S = 0.5
HANG_S = 10.0

_IGNORE = ctypes.CFUNCTYPE(None)(lambda: None)


class Block(NamedTuple):
    samples: Floats
    rate_hz: int
    arrived: float  # time.perf_counter()
    after_gap: bool = False


class Microphone(Protocol):
    name: str
    inputs: list[str]  # the names of all that could be chosen
    mixer: Mixer | None
    trouble: str  # why nothing is being recorded; empty when all is well

    def read(self) -> Block | None:
        """The next block, after a short wait at most. Raises RigError if there can be no more."""

    def behind(self) -> bool:
        """More blocks are waiting."""


class LiveMicrophone:
    """The input whose name holds `wanted`. With `wait`, one that is absent is awaited, and is no error."""

    def __init__(self, wanted: str, rate_hz: int, *, wait: bool = False) -> None:
        import pyaudio

        self._pyaudio, self._wanted, self._rate_hz = pyaudio, wanted, rate_hz
        self.name = ""
        self.mixer: Mixer | None = None
        self.trouble = "The microphone has not started."
        self.inputs: list[str] = []
        self._ring: queue.SimpleQueue[tuple[bytes, int, int, float, bool]] = queue.SimpleQueue()
        self._live_channel = LiveChannel()
        self._gap = False
        self._heard_at = self._turned_at = time.monotonic()
        self._tried, self._closing = threading.Event(), threading.Event()
        _quieten_libraries()
        self._keeper = threading.Thread(target=self._keep, name="microphone", daemon=True)
        self._keeper.start()
        self._tried.wait(HANG_S)
        if self.trouble and not wait:
            self.close()
            raise RigError(self.trouble)

    def close(self) -> None:
        self._closing.set()
        self._keeper.join(2)

    def read(self) -> Block | None:
        if not self._keeper.is_alive():
            raise RigError("The microphone's thread has died.")
        try:
            data, channels, rate_hz, arrived, after_gap = self._ring.get(timeout=READ_WAIT_S)
        except queue.Empty:
            if time.monotonic() > self._turned_at + HANG_S:
                raise RigError("The sound system hangs; only a restart frees it.") from None
            if time.monotonic() > self._heard_at + STALL_S:
                self.trouble = self.trouble or f"The microphone {self.name!r} has stopped."
            return None
        samples = self._live_channel(np.frombuffer(data, np.float32).reshape(-1, channels).T)
        return Block(samples, rate_hz, arrived, after_gap)

    def behind(self) -> bool:
        return not self._ring.empty()

    def _keep(self) -> None:
        while not self._closing.is_set():
            self._turned_at = time.monotonic()
            try:
                self._record()
            except RigError as error:
                self.trouble = str(error)
            except OSError as error:
                self.trouble = f"The microphone failed ({error}); is another program using it?"
            self._tried.set()
            self._closing.wait(RETRY_S)

    def _record(self) -> None:
        """Until the device stops or `close`. PortAudio starts afresh: only then does it list devices."""
        with ExitStack() as stack:
            audio = self._pyaudio.PyAudio()
            stack.callback(audio.terminate)
            device = self._find(audio)
            mixer_changed = stack.enter_context(watch_mixer(device["name"]))
            self.name, self.mixer = _lasting_name(device), read_mixer(device["name"])
            self._live_channel, self._gap = LiveChannel(), False
            stack.callback(self._open(audio, device).close)
            self._heard_at = time.monotonic()
            while not self._closing.wait(0.1):
                if mixer_changed():
                    self.mixer = read_mixer(device["name"]) or self.mixer
                self._turned_at = time.monotonic()
                if self._turned_at > self._heard_at + 2 * STALL_S:
                    raise RigError(f"The microphone {self.name!r} has stopped; is it plugged in?")

    def _open(self, audio: Any, device: dict[str, Any]) -> Any:
        """By trial: `is_format_supported` opens the device too, but stops all of Python while it waits."""
        # An I2S microphone speaks on one channel of two, and may not be on the first.
        channels = min(int(device["maxInputChannels"]), 2)

        def open_at(rate_hz: int) -> Any:
            return audio.open(
                rate=rate_hz,
                channels=channels,
                format=self._pyaudio.paFloat32,
                input=True,
                input_device_index=device["index"],
                frames_per_buffer=BLOCK_FRAMES,
                stream_callback=partial(self._deliver, channels, rate_hz),
            )

        for rate_hz in dict.fromkeys((max(self._rate_hz, 48_000), 48_000, 44_100)):
            try:
                return open_at(rate_hz)
            except OSError as error:
                if error.errno != self._pyaudio.paInvalidSampleRate:
                    raise
        return open_at(int(device["defaultSampleRate"]))

    def _deliver(
        self, channels: int, rate_hz: int, data: bytes, _frames: int, _times: object, flags: int
    ) -> tuple[None, int]:
        """PortAudio's callback. ALSA overflows if it is kept waiting for about 9 ms."""
        self._heard_at = time.monotonic()
        self._gap |= bool(flags & (self._pyaudio.paInputOverflow | self._pyaudio.paInputUnderflow))
        if self._ring.qsize() * BLOCK_FRAMES >= RING_S * rate_hz:
            self._gap = True
        else:
            self._ring.put((data, channels, rate_hz, time.perf_counter(), self._gap))
            self._gap, self.trouble = False, ""
            self._tried.set()
        return None, self._pyaudio.paContinue

    def _find(self, audio: Any) -> dict[str, Any]:
        """Once a microphone has been used, no other takes its place."""
        devices = [audio.get_device_info_by_index(index) for index in range(audio.get_device_count())]
        inputs = [_with_text_name(device) for device in devices if device["maxInputChannels"] > 0]
        self.inputs = [_lasting_name(device) for device in inputs]
        if inputs and not (self.name or self._wanted):
            # PortAudio prefers ALSA's "default", which hides the card, its gain and its overflows.
            cards = [device for device in inputs if card_of(device["name"]) is not None]
            if len(cards) == 1 and system.on_a_pi():
                return cards[0]
            return _with_text_name(audio.get_default_input_device_info())
        wanted = folded(self.name or self._wanted)
        found = [device for device in inputs if folded(_lasting_name(device)) == wanted]
        if not found and not self.name:
            found = [device for device in inputs if wanted in folded(device["name"])]
        if len(found) == 1:
            return found[0]
        if not inputs:
            raise RigError(
                "No microphone is plugged in, or another program is using it. "
                "An I2S one needs dtoverlay=googlevoicehat-soundcard in /boot/firmware/config.txt."
            )
        how_many = "More than one" if found else "No"
        raise RigError(
            f"{how_many} microphone is named {self.name or self._wanted!r}: plug it in, or set "
            f"microphone.name to one of {', '.join(map(repr, self.inputs))}."
        )


def _with_text_name(device: dict[str, Any]) -> dict[str, Any]:
    """PyAudio leaves a name as bytes where ALSA has cut it short in the middle of a letter."""
    name = device["name"]
    return {**device, "name": name.decode(errors="replace") if isinstance(name, bytes) else name}


def _lasting_name(device: dict[str, Any]) -> str:
    """Without the card's number, which changes from one boot to the next."""
    return re.sub(r"(: -)? \((plug)?hw:\d+,\d+\)$", "", device["name"])


def _quieten_libraries() -> None:
    """ALSA and JACK print a page of complaints about absent devices whenever PortAudio starts."""
    for library, setter in (
        ("libasound.so.2", "snd_lib_error_set_handler"),
        ("libjack.so.0", "jack_set_error_function"),
    ):
        with suppress(OSError):
            getattr(ctypes.CDLL(library), setter)(_IGNORE)
