import numpy as np
import pytest

from tapedge.graph import spectral
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Conv
from tapedge.graph.interpreter import run

RATE = 48_000


def levels(sounds, bands=24):
    sound = Expression.input(1, sounds.shape[-1])
    powers = spectral.band_powers(sound, RATE, bands, spectral.hann(512), hop=256)
    return run(build(spectral.decibels(powers.mean(1))), sounds)


def test_white_noise_has_its_own_power_in_every_band():
    noise = np.random.default_rng(0).normal(0, 0.1, 100_000)
    assert levels(noise) == pytest.approx(-20, abs=0.7)


def test_higher_tones_fall_in_higher_bands():
    tones = np.sin(2 * np.pi * np.array([[400], [2000], [6000], [13_000]]) * np.arange(2048) / RATE)
    assert levels(tones).argmax(1).tolist() == [0, 8, 16, 23]


def test_pre_emphasis_at_unit_power():
    sounds = np.array([[1, 3, 2, 2], [0, 0, 0, 0]], np.float32)
    scaled, power = spectral.unit_power(spectral.pre_emphasis(Expression.input(1, 4)))
    found = run(build({"scaled": scaled, "power": power}), sounds)
    assert found == pytest.approx(np.array([[*np.array([0, 2, -1, 0]) / 1.25**0.5, 1.25], [0] * 5]), abs=1e-6)


def test_a_banded_product_is_the_whole_one_with_few_of_its_weights():
    weights = spectral.band_weights(2049, RATE, 250, spectral.usual_band(RATE))
    graph = build(spectral.banded(weights, Expression.input(2049, 1)))
    x = np.random.default_rng(0).random(2049)
    assert run(graph, x)[0] == pytest.approx(weights @ x, rel=1e-5)
    assert sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, Conv)) < weights.size / 10


@pytest.mark.parametrize("frames", [1, 2, 7, 64])
def test_every_stage_is_a_mean_however_few_the_frames(frames):
    assert spectral.stage_weights(frames, 8).sum(1) == pytest.approx(1)
