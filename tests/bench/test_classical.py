import numpy as np
import pytest
import scipy.stats

from tapedge_bench.learning.classical import CLASSIFIERS, statistics, wavelet_packet_statistics
from tapedge_bench.learning.classical_transfer import TRANSFERS, coral, jda, tca


def ringing(seed, count=60):
    rng, time = np.random.default_rng(seed), np.arange(256)
    classes = np.arange(count) % 3
    clean = np.sin(time * (0.3 + 0.9 * classes[:, None])) * np.exp(-time / 80)
    return clean + rng.normal(0, 0.02, clean.shape), classes


def test_statistics_agree_with_scipy_and_a_pure_tone():
    noise = np.random.default_rng(0).gamma(2, size=(4, 512))
    found = statistics(noise)
    assert found.shape == (4, 29)
    assert found[:, 10] == pytest.approx(scipy.stats.skew(noise, axis=1))
    assert found[:, 11] == pytest.approx(scipy.stats.kurtosis(noise, axis=1, fisher=False))
    tone = statistics(np.sin(2 * np.pi * np.arange(512) / 8))
    assert (tone[13], tone[20]) == pytest.approx((np.sqrt(2), 1 / 8))


def test_silence_has_finite_wavelet_packet_statistics():
    found = wavelet_packet_statistics(np.zeros((2, 2048), np.float32))
    assert found.shape == (2, 232) and np.isfinite(found).all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_tell_three_pitches_apart(name):
    windows, classes = ringing(1)
    assert (CLASSIFIERS[name]().fit(*ringing(0)).predict(windows) == classes).all()


@pytest.mark.parametrize("name", TRANSFERS)
def test_transfers_are_well_above_chance_without_target_labels(name):
    (target, _), (test, classes) = ringing(1), ringing(2)
    predicted = TRANSFERS[name](*ringing(0), target, np.full(len(target), -1), test)
    assert (predicted == classes).mean() > 0.6


def test_coral_gives_the_source_the_targets_covariance():
    rng = np.random.default_rng(0)
    source, target = (rng.normal(size=(500, 3)) @ rng.normal(0, 100, (3, 3)) for _ in range(2))
    assert np.cov((source @ coral(source, None, target)[0]).T) == pytest.approx(np.cov(target.T), rel=0.02)


@pytest.mark.parametrize("align", [tca, jda])
def test_component_methods_close_the_gap_between_the_domains(align):
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(200, 60)), rng.normal(size=(200, 60)) + 3
    matrix, _ = align(source, np.arange(200) % 2, target)
    assert np.linalg.norm((source.mean(0) - target.mean(0)) @ matrix) < 0.5
