"""A microphone without a sound card: a private PulseAudio server, where PortAudio hears what is played.

Needs Debian's pulseaudio, pulseaudio-utils and libasound2-plugins.
"""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from tapedge.arrays import Array

RATE_HZ = 48_000
ROOM_RMS = 5e-4


class NullSink:
    """Programs that are given `environment` hear a quiet room, and whatever is passed to `play`."""

    def __init__(self, home: Path) -> None:
        (home / ".asoundrc").write_text("pcm.!default { type pulse }\n")
        self._socket = home / "pulse/native"
        private = {"HOME": str(home), "XDG_RUNTIME_DIR": str(home), "PULSE_SERVER": f"unix:{self._socket}"}
        folders = {f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("CONFIG", "DATA")}
        self.environment = {**os.environ, **private, **folders}
        self._running = ExitStack()

    def plug_in(self) -> None:
        self._socket.unlink(missing_ok=True)
        self._start(
            "pulseaudio",
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            "--disable-shm",
            "--load=module-null-sink rate=48000 channels=1 format=float32le norewinds=1",
            "--load=module-native-protocol-unix",
        )
        give_up = time.monotonic() + 30
        while not self._socket.exists():
            if time.monotonic() > give_up:
                raise TimeoutError("PulseAudio did not start.")
            time.sleep(0.02)
        pacat = ("pacat", "--format=float32le", "--rate=48000", "--channels=1")
        self._speaker = self._start(*pacat, "--latency-msec=10")
        room = self._start(*pacat, "--latency-msec=500")
        threading.Thread(target=_murmur, args=(room,), daemon=True).start()

    def unplug(self) -> None:
        self._running.close()

    def play(self, samples: Array) -> None:
        assert self._speaker.stdin
        self._speaker.stdin.write(samples.astype("<f4").tobytes())

    def _start(self, *command: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=self.environment
        )
        self._running.enter_context(process)
        self._running.callback(process.kill)
        return process


def _murmur(player: subprocess.Popen[bytes]) -> None:
    noise = np.random.default_rng(0).normal(0, ROOM_RMS, RATE_HZ).astype("<f4").tobytes()
    with suppress(OSError, ValueError):
        while player.stdin:
            player.stdin.write(noise)


@contextmanager
def null_sink() -> Iterator[NullSink]:
    with tempfile.TemporaryDirectory(prefix="tapedge-") as home:
        sink = NullSink(Path(home))
        try:
            sink.plug_in()
            yield sink
        finally:
            sink.unplug()
