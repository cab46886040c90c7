import os
import signal

import numpy as np
import pytest
import torch

from support.recordings import knocks
from tapedge.errors import ModelError
from tapedge_training.optimise.augment import LOUD_SHARE, SHIFT_SAMPLES, augment
from tapedge_training.optimise.recipes import Recipe, choose_recipe
from tapedge_training.optimise.trainer import Examples, Run, predict, train_network


def examples(seed=0, window=256):
    taps = knocks(20, seed=seed)
    return Examples.of(taps.windows[:, :window].copy(), taps.targets(taps.classes))


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


@pytest.mark.parametrize("arch", ["densenet", "resnet", "plain"])
def test_a_network_learns_to_tell_unseen_taps_apart(arch):
    network, history = train_network(arch, examples(), 2, Recipe(40, 16), Run(), watched=examples(1))
    assert np.mean(predict(network, examples(2)).argmax(1) == examples(2).targets) >= 0.95
    assert history[-5:, 0].mean() < history[:5, 0].mean() / 2
    assert np.isfinite(history[:, 1]).sum() == 10


@pytest.mark.parametrize("recipe", [Recipe(8, 8), choose_recipe("paper", 40, steps=8)])
def test_a_run_broken_by_ctrl_c_ends_where_an_unbroken_one_does(tmp_path, recipe):
    heard = []

    def advance(steps):
        heard.append(steps)
        if heard == [0, 1, 1, 1]:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train_network("densenet", examples(), 2, recipe, Run(5, tmp_path, advance))
    resumed, _ = train_network("densenet", examples(), 2, recipe, Run(5, tmp_path, advance))
    assert heard == [0, 1, 1, 1, 3, 1, 1, 1, 1, 1]
    assert same_weights(resumed, train_network("densenet", examples(), 2, recipe, Run(5))[0])
    assert not same_weights(resumed, train_network("densenet", examples(), 2, recipe, Run(6))[0])


def test_progress_on_other_taps_is_not_taken_up(tmp_path):
    heard = []
    for seed in (0, 1):
        train_network("plain", examples(seed), 2, Recipe(2, 4), Run(0, tmp_path, heard.append))
    assert heard == [0, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("damage", ["cut short", "a pickle"])
def test_damaged_progress_is_refused(tmp_path, damage):
    train_network("plain", examples(), 2, Recipe(1, 4), Run(0, tmp_path))
    (state,) = tmp_path.iterdir()
    if damage == "a pickle":
        np.savez(state, history=np.array([print], object))
    else:
        state.write_bytes(state.read_bytes()[:5000])
    with pytest.raises(ModelError, match="Delete it"):
        train_network("plain", examples(), 2, Recipe(1, 4), Run(0, tmp_path))


@pytest.mark.parametrize(
    ("balance", "counts", "shares"),
    [
        (True, [900, 100], [1 / 2, 1 / 2]),
        (True, [100, 800, 50, 25, 25], [1 / 3, 1 / 6, 1 / 6, 1 / 6, 1 / 6]),
        (False, [900, 75, 25], [1 / 3, 1 / 2, 1 / 6]),
        (False, [100, 900], [0.1, 0.9]),
    ],
)
def test_each_classes_share_of_a_batch(balance, counts, shares):
    labels = np.repeat(range(len(counts)), counts)
    draw = Examples.of(np.zeros((1000, 1), np.float32), labels).sampler(balance, sound=[0])
    np.testing.assert_allclose(
        np.bincount(draw(np.random.default_rng(0), 9000).targets) / 9000, shares, atol=0.02
    )


def test_augmenting_varies_timing_polarity_and_gain_within_full_scale():
    clicks = np.zeros((300, 512), np.float32)
    clicks[:, 98:103] = [0.2, 0.6, 0.8, 0.6, 0.2]
    taken = augment(clicks, np.random.default_rng(0))
    places = np.abs(taken).argmax(1)
    peaks = taken[np.arange(300), places]
    assert taken.dtype == np.float32
    assert SHIFT_SAMPLES - 3 <= np.abs(places - 100).max() <= SHIFT_SAMPLES + 2
    assert 0.4 < np.mean(peaks > 0) < 0.6
    assert np.abs(peaks).min() < 0.15
    assert np.abs(peaks).max() == 1


def test_some_taps_are_heard_in_rumble_that_would_mask_a_hum():
    tones = np.tile(np.sin(np.arange(2048, dtype=np.float32)) / 4, (1000, 1))
    power = np.abs(np.fft.rfft(augment(tones, np.random.default_rng(0)))) ** 2
    rumble_db = 10 * np.log10(power[:, :20].sum(1) / power.sum(1))
    assert np.mean(rumble_db > -22) == pytest.approx(LOUD_SHARE, abs=0.02)
    assert np.median(rumble_db) < -40


def test_default_steps_grow_with_the_data_up_to_a_limit():
    assert [choose_recipe("default", taps).steps for taps in (100, 16_000, 10**6)] == [1600, 5000, 15_000]
    assert choose_recipe("paper", 10**6).steps == 50_000
