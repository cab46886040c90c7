"""Audio files in and out: any common format becomes blocks of mono float32 at the rate asked for."""

import io
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr

from tapedge.arrays import Array, Floats
from tapedge.errors import AudioError
from tapedge.taps.tap import RATES_HZ
from tapedge.taps.window import finite, mean_and_variance

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet

MAX_HOURS = 24
MAX_CHANNELS = 32
BLOCK_S = 1.0
MAX_SHORTFALL_S = 0.1
"""Encoders count some silence of their own into a recording's length."""

_STATE_THEIR_LENGTH = {"flac", "ogg", "mov"}  # For others FFmpeg guesses it from the file's size.

_OPTIONS = {
    # FFmpeg picks a reader by content. These hold their own audio; playlists name other files or URLs.
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,aac,aiff,caf,au,matroska,amr,asf,wv,avi,mpegts,mpeg,flv",
    "protocol_whitelist": "file",
    "max_probe_packets": "1",  # Seeking other codecs in a WAV slows a tap by half.
}
_WAV_OPTIONS = _OPTIONS | {"max_size": "65536"}  # FFmpeg's own small packets take four times as long.


class LiveChannel:
    """Picks the channel that carries the sound. A mix would halve its level, or cancel it."""

    def __init__(self) -> None:
        self._energies = [0.0] * MAX_CHANNELS
        self._channel = 0

    def __call__(self, block: Array) -> Floats:
        """block: (channels, samples)"""
        if len(block) > 1 and block.size:
            for channel, samples in enumerate(block):
                self._energies[channel] += len(samples) * mean_and_variance(finite(samples))[1]
            if (most := max(self._energies)) > 4 * self._energies[self._channel]:
                self._channel = self._energies.index(most)
        return np.ascontiguousarray(block[self._channel], np.float32)


def read_blocks(path: Path, rate_hz: int) -> Iterator[Floats]:
    """A recording of any length, in constant memory."""
    with _opened(path) as (blocks, own_hz):
        yield from resampled(map(LiveChannel(), checked(blocks, path)), own_hz, rate_hz)


def checked(blocks: Iterable[Floats], name: Path | str) -> Iterator[Floats]:
    """Samples that are not finite are an error, but only at the end: the taps around them are still good."""
    whole = True
    for block in blocks:
        whole = whole and bool(np.isfinite(block).all())
        yield block
    if not whole:
        raise AudioError(f"{name} holds samples that are not numbers.")


def sample_rate(path: Path) -> int:
    with _opened(path) as (_, rate_hz):
        return rate_hz


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Iterator[Floats], int]]:
    """The blocks of `_decoded`, and the sample rate."""
    import av  # It takes 18 MB, and a live run decodes nothing.

    if not path.is_file():
        raise AudioError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    # PyAV 18, the last for Python 3.11, must be told to bear tags that are not UTF-8; 19 lacks the argument.
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with path.open("rb", buffering=0) as raw:
            header = raw.read(12)
        if header.startswith(b"RIFX"):  # FFmpeg takes its bytes in the wrong order, and says nothing.
            raise AudioError(f"{path} is a big-endian WAV (RIFX); save it as an ordinary WAV.")
        options = _WAV_OPTIONS if header.endswith(b"WAVE") else _OPTIONS
        with av.open(f"file:{path}", container_options=options, **tags) as file:
            stream = next(iter(file.streams.audio), None)
            if stream is None or stream.codec_context is None:
                raise AudioError(f"{path} holds no audio that can be decoded.")
            rate_hz, channels = stream.codec_context.rate, stream.codec_context.channels
            _check_size(path, rate_hz, channels, (file.duration or 0) / av.time_base)
            stated = stream.duration if file.format.name.partition(",")[0] in _STATE_THEIR_LENGTH else None
            stated_s = float((stated or 0) * (stream.time_base or 0))
            frames = (frame for packet in file.demux(stream) for frame in _frames(packet, stream))
            yield _decoded(path, frames, rate_hz, channels, stated_s), rate_hz
    except av.FFmpegError as error:
        raise AudioError(
            f"{path} is damaged, or is not a WAV, FLAC, MP3, Ogg or m4a recording ({error.strerror})."
        ) from error
    except OSError as error:
        raise AudioError(f"Cannot read {path}: {error.strerror}.") from error


def _frames(packet: "Packet[AudioStream]", stream: "AudioStream") -> list["AudioFrame"]:
    """FFmpeg takes 24 bits in 4 bytes for Cool Edit's floats. From `arecord -f S24_LE` they are integers."""
    codec = stream.codec_context
    if codec.name == "pcm_f24le" and (count := packet.size // (4 * codec.channels)):
        words = np.frombuffer(bytes(packet), "<i4", count * codec.channels)
        if np.isin(words >> 24, (0, -1)).all():
            from av import AudioFrame

            frame = AudioFrame.from_ndarray(words[None] << 8, "s32", codec.layout.name)
            frame.rate = codec.rate
            return [frame]
    return packet.decode()


def resampled(blocks: Iterable[Floats], from_hz: int, to_hz: int) -> Iterator[Floats]:
    """The same sound at another rate, with no delay."""
    if from_hz == to_hz:
        yield from blocks
        return
    stream = soxr.ResampleStream(from_hz, to_hz, 1)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def wav_bytes(samples: Array, rate_hz: int) -> bytes:
    """Mono, 32 bits, which loses nothing of a quiet microphone."""
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 4, rate_hz, 0, "NONE", ""))
        file.writeframes(
            (samples.astype(np.float64) * 2**31).clip(-(2**31), 2**31 - 1).astype("<i4").tobytes()
        )
    return content.getvalue()


def _check_size(path: Path, rate_hz: int, channels: int, seconds: float) -> None:
    if rate_hz not in RATES_HZ or not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(
            f"{path} has {channels} channels at {rate_hz:,} Hz; "
            f"the limits are {MAX_CHANNELS} channels and {RATES_HZ[0]:,} to {RATES_HZ[-1]:,} Hz."
        )
    if seconds > MAX_HOURS * 3600:
        raise AudioError(f"{path} lasts over {MAX_HOURS} hours; split it.")


def _decoded(
    path: Path, frames: Iterable["AudioFrame"], rate_hz: int, channels: int, stated_s: float
) -> Iterator[Floats]:
    """Blocks of (channels, samples), full scale 1."""
    parts: list[Array] = []
    held = total = 0
    for frame in frames:
        if (frame.rate, frame.layout.nb_channels) != (rate_hz, channels):
            raise AudioError(f"{path} changes its sample rate or channels part-way; convert it to WAV.")
        values = frame.to_ndarray()
        parts.append(values if frame.format.is_planar else values.reshape(-1, channels).T)
        held += frame.samples
        total += frame.samples
        if held >= BLOCK_S * rate_hz:
            _check_size(path, rate_hz, channels, total / rate_hz)
            yield _full_scale(np.concatenate(parts, 1))
            parts, held = [], 0
    # FFmpeg passes over what it cannot parse, and the taps there must not vanish unsaid.
    if (found_s := total / rate_hz) < stated_s - MAX_SHORTFALL_S:
        raise AudioError(f"{path} is damaged: only {found_s:.1f} of its {stated_s:.1f} s can be read.")
    if not total:
        raise AudioError(f"{path} holds no samples.")
    if parts:
        yield _full_scale(np.concatenate(parts, 1))


def _full_scale(values: Array) -> Floats:
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, order="C")
    if values.dtype.kind != "f":
        floats *= 2.0 ** (1 - 8 * values.itemsize)
        floats -= values.dtype.kind == "u"
    return floats
