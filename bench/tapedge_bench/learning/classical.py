"""The classical classifiers that the coin-tap paper's Table II sets against its networks.

The paper takes its 29 statistics from another work and does not list them. These are the 16 time-domain and
13 frequency-domain ones that are customary in machine fault diagnosis.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pywt
from scipy.fft import dct
from scipy.signal import spectrogram
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from tapedge.arrays import Array
from tapedge.graph.spectral import band_weights

TINY = 1e-30
"""Keeps the ratios of a silent signal finite."""


def statistics(signals: Array) -> Array:
    """(..., 29) from (..., samples)."""
    signals = np.asarray(signals, np.float64)
    return np.stack([*_in_time(signals), *_in_frequency(np.abs(np.fft.rfft(signals)))], axis=-1)


def wavelet_packet_statistics(windows: Array) -> Array:
    """(n, 232): the statistics of each of the 8 components of a three-level sym4 wavelet packet."""
    components = pywt.WaveletPacket(windows, "sym4", maxlevel=3, axis=-1).get_level(3, order="freq")
    return np.concatenate([statistics(component.data) for component in components], axis=-1)


def mfccs(windows: Array, rate_hz: int) -> Array:
    """(n, 40): the mean and the deviation over frames of 20 mel-frequency cepstral coefficients.

    With an SVM, they are the usual baseline in papers on percussion. Each window is scaled to its peak.
    """
    frame = min(1024, windows.shape[1] // 4)
    scaled = windows / (np.abs(windows).max(1, keepdims=True) + TINY)
    power = spectrogram(scaled, window="hann", nperseg=frame, noverlap=frame // 2, detrend=False)[2]
    mel = band_weights(power.shape[1], rate_hz, 40, (0, rate_hz / 2)) @ power
    cepstra = dct(np.log(mel + 1e-8 * mel.max((1, 2), keepdims=True) + TINY), norm="ortho", axis=1)[:, :20]
    return np.hstack([cepstra.mean(2), cepstra.std(2)])


def _moments(values: Array) -> tuple[Array, Array, Array, Array]:
    """Mean, standard deviation, skewness and kurtosis."""
    mean, deviation = values.mean(-1), values.std(-1)
    standard = (values - mean[..., None]) / (deviation[..., None] + TINY)
    squares = standard**2
    return mean, deviation, (squares * standard).mean(-1), (squares**2).mean(-1)


def _in_time(signals: Array) -> list[Array]:
    mean, deviation, skewness, kurtosis = _moments(signals)
    size = np.abs(signals)
    peak, rectified, root = size.max(-1), size.mean(-1) + TINY, np.sqrt(size).mean(-1) ** 2 + TINY
    rms, highest, lowest = np.hypot(mean, deviation) + TINY, signals.max(-1), signals.min(-1)
    levels = [mean, deviation, deviation**2, rms, root, rectified, peak, highest, lowest, highest - lowest]
    shape, crest, impulse, clearance = rms / rectified, peak / rms, peak / rectified, peak / root
    return [*levels, skewness, kurtosis, shape, crest, impulse, clearance]


def _in_frequency(spectrum: Array) -> list[Array]:
    frequency = np.linspace(0, 0.5, spectrum.shape[-1])
    share = spectrum / (spectrum.sum(-1, keepdims=True) + TINY)
    centroid, second, fourth = (share @ frequency**power + TINY for power in (1, 2, 4))
    offset = frequency - centroid[..., None]
    squares = offset**2
    spread = np.sqrt((share * squares).sum(-1)) + TINY
    return [
        *_moments(spectrum),
        centroid,
        spread,
        np.sqrt(second),
        np.sqrt(fourth / second),
        second / np.sqrt(fourth),
        spread / centroid,
        (share * squares * offset).sum(-1) / spread**3,
        (share * squares**2).sum(-1) / spread**4,
        (share * np.sqrt(np.abs(offset) / spread[..., None])).sum(-1),
    ]


def svm_on(features: Callable[[Array], Array]) -> Any:
    """A Gaussian-kernel SVM on standardised `features` of the windows."""
    return make_pipeline(FunctionTransformer(features), StandardScaler(), SVC(C=10))


CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "random forest, raw samples": lambda: RandomForestClassifier(random_state=0),
    "SVM, raw samples": lambda: SVC(C=10),
    "SVM, 29 statistics": lambda: svm_on(statistics),
    "SVM, 232 wavelet-packet statistics": lambda: svm_on(wavelet_packet_statistics),
}
"""Each makes a scikit-learn estimator of (n, samples) windows; `predict` includes taking the features."""
