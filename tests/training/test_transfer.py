"""The parts of the paper's method."""

import numpy as np
import pytest
import torch

from tapedge_training.adapt import weights
from tapedge_training.adapt.weights import Transfer, guess_classes, mmd, pseudo_label_weight, transfer_network
from tapedge_training.networks.architectures import build_network
from tapedge_training.optimise.augment import stretch
from tapedge_training.optimise.trainer import Examples, Run, predict


def test_mmd_is_the_papers_equation_at_the_features_own_scale():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(5, 3)), rng.normal(1, 1, (6, 3))
    both = np.r_[source, target]
    sigma = np.sqrt(np.median([np.sum((a - b) ** 2) for a in both for b in both]) / 2)

    def mean_kernel(one, other):
        squares = [np.sum((a - b) ** 2) for a in one for b in other]
        return np.mean([sum(np.exp(-d / (2 * (2.0**i * sigma) ** 2)) for i in range(-2, 3)) for d in squares])

    expected = mean_kernel(source, source) + mean_kernel(target, target) - 2 * mean_kernel(source, target)
    for scale in (1, 100):
        found = mmd(torch.tensor(source * scale), torch.tensor(target * scale))
        assert found.item() == pytest.approx(expected, rel=1e-4)


def test_pseudo_labels_ramp_in_over_the_second_tenth():
    assert [pseudo_label_weight(step, 100) for step in (0, 10, 15, 20, 99)] == [0, 0, 0.5, 1, 1]


def test_a_class_that_never_comes_top_still_gets_its_share_of_the_guesses():
    truth = np.repeat([0, 1, 2], [60, 20, 20])
    logits = 4 * np.eye(3)[truth] - [0, 0, 6]
    assert 2 not in logits.argmax(1)
    assert (guess_classes(logits, np.array([0.6, 0.2, 0.2])) == truth).all()


def test_stretching_moves_a_tone_within_the_octaves_and_keeps_its_level():
    tone = np.sin(2 * np.pi * 100 * np.arange(1024, dtype=np.float32) / 1024)
    stretched = stretch(np.tile(tone, (50, 1)), 0.5, np.random.default_rng(0))
    octaves = np.log2(np.abs(np.fft.rfft(stretched)).argmax(1) / 100)
    assert -0.53 < octaves.min() < -0.4
    assert 0.4 < octaves.max() < 0.53
    np.testing.assert_allclose(np.abs(stretched).max(1), 1, atol=0.02)


def test_a_resumed_transfer_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "ROUNDS", 2)
    monkeypatch.setattr("tapedge_training.optimise.trainer.SAVE_EVERY_S", -1)
    torch.manual_seed(0)
    windows, start = (
        np.random.default_rng(0).standard_normal((2, 40, 128), np.float32),
        build_network("plain", 3, 128),
    )
    source, target = Examples.of(windows[0], np.arange(40) % 3), Examples.of(windows[1], np.full(40, -1))

    def scores(run):
        return predict(transfer_network(start, source, target, np.arange(3) == 0, Transfer(8), run), target)

    steps = iter(range(4))  # Then `advance` raises, between two rounds of guessing.
    with pytest.raises(StopIteration):
        scores(Run(0, tmp_path, lambda _: next(steps)))
    np.testing.assert_array_equal(scores(Run(0, tmp_path)), scores(Run(0)))
