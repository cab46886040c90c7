import struct
import warnings

import numpy as np
import pytest
import soxr
from scipy.io import wavfile

from support.recordings import RATE, encode, knock, stream, write_wav
from tapedge.errors import AudioError
from tapedge.taps import audio
from tapedge.taps.audio import read_blocks
from tapedge.taps.detector import taps_in_file
from tapedge.taps.tap import Framing

SOUND = knock(np.random.default_rng(0))
TWO_TAPS = stream([SOUND, SOUND], [0.2, 1.3])


def read(path, rate_hz=RATE):
    return np.concatenate(list(read_blocks(path, rate_hz)))


@pytest.mark.parametrize(
    ("name", "rate_hz"),
    [("a.wav", 22_050), ("a.flac", 96_000), ("a.mp3", 44_100), ("a.ogg", 48_000), ("a:b é.m4a", 44_100)],
)
@pytest.mark.filterwarnings("error")
def test_every_format_gives_the_same_taps(tmp_path, name, rate_hz):
    taps = list(taps_in_file(encode(tmp_path / name, TWO_TAPS, rate_hz), Framing(lead=0)))
    assert [tap.time_s for tap in taps] == pytest.approx([0.2, 1.3], abs=1e-4)
    assert np.corrcoef(taps[1].window, SOUND)[0, 1] > 0.75  # One sample of delay costs this much.


@pytest.mark.parametrize("other", [np.zeros_like(TWO_TAPS), np.full_like(TWO_TAPS, 0.5), -TWO_TAPS])
@pytest.mark.parametrize("order", [1, -1])
def test_the_live_channel_keeps_its_level(tmp_path, other, order):
    path = encode(tmp_path / "a.wav", np.array([TWO_TAPS, other])[::order])
    np.testing.assert_allclose(np.abs(read(path)), np.abs(TWO_TAPS), atol=1e-4)


def test_a_written_file_keeps_a_quiet_sound(tmp_path):
    write_wav(tmp_path / "a.wav", SOUND * 1e-4, RATE)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), SOUND * 1e-4, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.mp3\n#EXT-X-ENDLIST\n"),
        ("list.wav", "ffconcat version 1.0\nfile real.mp3\n"),
        ("empty.wav", ""),
        ("words.mp3", "no audio here"),
    ],
)
def test_playlists_and_other_files_are_refused(tmp_path, name, text):
    encode(tmp_path / "real.mp3", TWO_TAPS)
    (tmp_path / name).write_text(text)
    with pytest.raises(AudioError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize(("name", "lost"), [("a.flac", slice(-40_000, None)), ("a.ogg", slice(9000, 9100))])
def test_a_recording_with_a_part_missing_is_damaged(tmp_path, name, lost):
    path = encode(tmp_path / name, np.tile(TWO_TAPS, 3))
    content = np.fromfile(path, np.uint8)
    content[lost] = np.random.default_rng(0).integers(1, 255, len(content[lost]))
    content.tofile(path)
    with pytest.raises(AudioError, match="is damaged"):
        read(path)


def test_a_title_in_windows_text_does_no_harm(tmp_path):
    plain, title = audio.wav_bytes(SOUND, RATE), b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Pr\xfcf\0\0"
    body = plain[8:36] + title + plain[36:]
    (tmp_path / "a.wav").write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), SOUND, atol=1e-6)


def test_a_name_is_never_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "real.wav", TWO_TAPS)
    write_wav(named := tmp_path / "concat:real.wav", SOUND, RATE)
    assert len(read(named.relative_to(tmp_path))) == len(SOUND)


def test_missing_files_and_the_limits(tmp_path, monkeypatch):
    with pytest.raises(AudioError, match="does not exist"):
        read(tmp_path / "none.wav")
    write_wav(tmp_path / "slow.wav", SOUND, 5)
    with pytest.raises(AudioError, match="1,000 to 10,000,000 Hz"):
        read(tmp_path / "slow.wav")
    monkeypatch.setattr(audio, "MAX_HOURS", 1 / 3600)
    with pytest.raises(AudioError, match="lasts over"):
        next(read_blocks(encode(tmp_path / "long.wav", TWO_TAPS), RATE))


def test_wav_as_programs_write_it_matches_scipy_or_is_refused(shared):
    refused = []
    for path in sorted((shared / "wav-formats").glob("*.wav")):
        try:
            ours = read(path)
        except AudioError as error:
            assert ("big-endian" if "-be" in path.name else "damaged") in str(error)
            refused.append(path.name)
            continue
        if "ulaw" in path.name or "inconsistent" in path.name:  # SciPy reads neither.
            continue
        with warnings.catch_warnings(action="ignore"):
            rate_hz, values = wavfile.read(path)
        scale = 1 if values.dtype.kind == "f" else 2.0 ** (8 * values.itemsize - 1)
        channels = values.reshape(len(values), -1) / scale - (values.dtype.kind == "u")
        theirs = soxr.resample(channels, rate_hz, RATE)
        assert np.abs(theirs - ours[:, None]).max(0).min() < 1e-4, path.name
    assert len(refused) == 5


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("top_byte", [0xFFFFFFFF, 0x00FFFFFF])
def test_24_bits_in_4_bytes_as_arecord_writes_them(tmp_path, channels, top_byte):
    words = (np.round(TWO_TAPS * 2**23).astype(np.int64) & top_byte).astype("<u4").repeat(channels).tobytes()
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, RATE, 4 * channels * RATE, 4 * channels, 24)
    body = b"WAVE" + form + b"data" + struct.pack("<I", len(words)) + words
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), TWO_TAPS, atol=2e-7)


def test_the_arecord_case_gives_its_five_taps(shared):
    path = shared / "cases/arecord_S24_LE.wav"
    times_s = [tap.time_s for tap in taps_in_file(path, Framing())]
    assert times_s == pytest.approx([0.25, 0.75, 1.25, 1.75, 2.25], abs=1e-3)
    assert np.abs(read(path)).max() == pytest.approx(0.303, abs=1e-3)
