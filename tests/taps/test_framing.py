import numpy as np
import pytest

from support.recordings import RATE, knock, stream, write_wav
from tapedge.errors import SettingsError
from tapedge.taps.dataset import Recording, choose_framing, load_taps
from tapedge.taps.tap import Framing

RNG = np.random.default_rng(0)


def echo(rate_hz, pitch_hz, delay_s, seconds=0.005):
    """An oscilloscope's record of a contact sensor."""
    time = np.arange(round(seconds * rate_hz)) / rate_hz - delay_s
    ring = 0.5 * np.cos(2 * np.pi * pitch_hz * time) * np.exp(-np.abs(time) / 0.002) * (time >= 0)
    return ring + 1e-3 * RNG.normal(size=len(time))


def test_short_records_at_mixed_rates_keep_their_band_and_are_not_padded(tmp_path):
    for rate_hz, delay_s in ((625_000, 0.0008), (2_000_000, 0.0005), (10_000_000, 0.0006)):
        write_wav(tmp_path / f"{rate_hz}.wav", echo(rate_hz, 60_000, delay_s), rate_hz)
    taps = load_taps(tmp_path, choose_framing(tmp_path))
    assert taps.framing == Framing(192_000, 896, 112)
    assert taps.missing.tolist() == [0, 0, 0]
    pitches_hz = np.abs(np.fft.rfft(taps.windows)).argmax(1) * 192_000 / 896
    assert pitches_hz == pytest.approx([60_000] * 3, rel=0.01)


def test_audible_taps_get_the_usual_framing_whatever_they_were_recorded_at():
    for rate_hz in (16_000, 44_100, 192_000):
        recording = Recording("a", "", samples=echo(rate_hz, 3000, 0.1, 0.5), rate_hz=rate_hz)
        assert choose_framing([recording]) == Framing()


def test_taps_that_come_cut_keep_their_rate_and_length():
    recordings = [Recording("a", "", samples=np.roll(knock(RNG, length=1000), 30), rate_hz=25_600)] * 3
    assert choose_framing(recordings) == choose_framing(recordings, length=1000) == Framing(25_600, 1000, 30)


def test_what_is_given_stands():
    recordings = [Recording("a", "", samples=stream([knock(RNG)], [0.1]), rate_hz=RATE)]
    assert choose_framing(recordings, 24_000) == Framing(24_000, 2048, 32)
    assert choose_framing(recordings, length=8192) == Framing(RATE, 8192, 64)


def test_the_slabs_load_whole(shared):
    slabs = shared / "taps/slabs"
    recordings = [Recording(file.name, "", samples=file) for file in sorted(slabs.glob("*.wav"))[::20]]
    taps = load_taps(recordings, choose_framing(slabs))
    assert (len(taps), taps.framing.rate_hz, taps.missing.max()) == (len(recordings), 192_000, 0)


@pytest.mark.parametrize("given", [(0, None), (-5, None), (None, 0), (None, -1), (10**9, None)])
def test_what_is_given_is_checked(given):
    with pytest.raises(SettingsError, match="must be"):
        choose_framing([Recording("a", "", samples=knock(RNG))], *given)
