"""Small made-up taps, and files that hold them."""

import av
import numpy as np
import soxr

from tapedge.files import write_atomically
from tapedge.graph import form
from tapedge.taps.audio import wav_bytes
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet

RATE = 48_000
CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".ogg": "libopus", ".m4a": "aac"}
WHOLE = Framing(lead=0)


def knock(rng, label="sound", length=2048):
    """Three damped modes from sample 0. A cracked part rings lower and dies sooner."""
    time = np.arange(length) / RATE
    pitch, life_s = (1.0, 0.012) if label == "sound" else (0.8, 0.007)
    sound = sum(
        size * rng.uniform(0.8, 1.2) * np.cos(2 * np.pi * hz * pitch * rng.uniform(0.98, 1.02) * time)
        for hz, size in ((1500, 0.2), (3700, 0.2), (6100, 0.1))
    )
    decay = np.exp(-time / (life_s * rng.uniform(0.9, 1.1)))
    return (sound * decay + 3e-4 * rng.normal(size=length)).astype(np.float32)


def knocks(count, labels=("sound", "cracked"), seed=0, simulated=False):
    """`count` of each label, five to a spot."""
    rng, names = np.random.default_rng(seed), np.repeat(labels, count)
    taps = [Tap(knock(rng, name), simulated=simulated) for name in names]
    return TapSet.of(taps, WHOLE, names, spots=np.arange(len(names)) // 5)


def stream(sounds, times_s, seconds=None, noise=3e-4, seed=0):
    length = round((seconds or times_s[-1] + 0.4) * RATE)
    samples = noise * np.random.default_rng(seed).normal(size=length)
    for sound, time_s in zip(sounds, times_s, strict=True):
        room = samples[round(time_s * RATE) :][: len(sound)]
        room += sound[: len(room)]
    return samples.astype(np.float32)


def encode(path, samples, rate_hz=RATE):
    """Writes (samples,) or (2, samples), given at 48 kHz, in the format that the suffix names."""
    channels = np.ascontiguousarray(soxr.resample(np.atleast_2d(samples).T, RATE, rate_hz).T, np.float32)
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(str(path), "w") as file:
        track = file.add_stream(CODECS[path.suffix], rate_hz, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.rate, frame.pts = rate_hz, 0
        file.mux([*track.encode(frame), *track.encode()])
    return path


def write_wav(path, samples, rate_hz):
    write_atomically(path, wav_bytes(samples, rate_hz))


def write_table(folder, taps, simulated=False):
    """One file a tap, and the label table, whose path it gives."""
    lines = ["file,label,simulated"]
    for number, (window, label) in enumerate(zip(taps.windows, taps.labels, strict=True)):
        write_wav(folder / label / f"{number}.wav", window, RATE)
        lines.append(f"{label}/{number}.wav,{label},{'yes' if simulated else ''}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def listener(softmax=False, outputs=2):
    """A network that tells `knock`s apart: the mean size of each class's middle mode, sound first."""
    time = np.arange(96) / RATE
    filters = np.cos(2 * np.pi * np.array([[3700], [2960]]) * time) * np.hanning(96)
    mix = np.array([[3, -3], [-3, 3]])[2 - outputs :]
    steps = [
        form.Conv(np.float32(filters[:, None]), np.zeros(2, np.float32), form.Window(96), low=0),
        form.AveragePool(form.Window(1953)),
        form.Conv(np.float32(mix[..., None]), np.zeros(outputs, np.float32), form.Window(1)),
        *([form.Softmax()] if softmax else []),
    ]
    last = first = form.Tensor("audio", 1, 2048)
    nodes = []
    for number, step in enumerate(steps):
        nodes.append(form.apply(step, [last], f"step{number}"))
        last = nodes[-1].output
    return form.Graph(first, tuple(nodes), last)
