import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import shift
from skimage.feature import local_binary_pattern
from skimage.filters import threshold_otsu

from support.textures import texture
from tapedge.errors import DataError
from tapedge.images import counts, pyramid
from tapedge.images.counts import MAX_SIDE, count_neighbours, window_products
from tapedge.images.preprocess import foreground, preprocess, wavelet_filter
from tapedge.images.read import Picture, read_image
from tapedge.images.recipe import ImageRecipe
from tapedge.images.texture import texture_features
from tapedge_bench.engine.guarded import guarded
from tapedge_bench.images.peer import peer_features


@settings(max_examples=40)
@given(st.integers(12, 70), st.integers(12, 70), st.integers(1, 6), st.integers(0, 99))
def test_all_35_match_independent_libraries(height, width, grain, seed):
    rng = np.random.default_rng(seed)
    patches = np.kron(rng.integers(0, 250, (height, width)), np.ones((grain, grain), int))[:height, :width]
    image = (patches + rng.integers(0, 6, patches.shape)).astype(np.uint8)
    np.testing.assert_allclose(texture_features(image), peer_features(image), rtol=1e-6, atol=1e-8)


def test_real_images_match_independent_libraries(shared):
    for file in [
        *sorted(shared.glob("images/steel/*/001.jpg")),
        *sorted(shared.glob("images/welds/*/*"))[::70],
    ]:
        image = read_image(file).pixels.astype(np.uint8)
        np.testing.assert_allclose(texture_features(image), peer_features(image), rtol=1e-6, atol=1e-8)


def test_runs_and_differences_of_a_case_worked_by_hand():
    # Five upright stripes of height 5: two black, three of level 2.
    image = np.tile(np.array([0, 0, 32, 32, 32], np.uint8), (5, 1))
    runs = count_neighbours(image).runs
    assert runs.tolist() == [[0, 5, 5, 0, 0], [4, 6, 3, 0, 0], [0, 0, 0, 0, 5], [4, 6, 3, 0, 0]]
    short = np.mean([(5 / 4 + 5 / 9) / 10, 1 / 25] + [(4 + 6 / 4 + 3 / 9) / 13] * 2)
    long = np.mean([(5 * 4 + 5 * 9) / 10, 25] + [(4 + 6 * 4 + 3 * 9) / 13] * 2)
    uneven = np.mean([(5**2 + 5**2) / 10, (2**2 + 3**2) / 5] + [(6**2 + 7**2) / 13] * 2)
    entropy = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    expected = [41 / 4, 41 / 100, short, long, uneven, 32 / 4, 32**2 / 4, entropy]
    np.testing.assert_allclose(texture_features(image)[8:16], expected)


def test_a_stretch_gives_the_counts_and_moments_of_the_larger_frame():
    image = texture("pore", np.random.default_rng(0))
    stretched = texture_features(image, (3, 1))
    np.testing.assert_allclose(stretched[28:], texture_features(image.repeat(3, axis=1))[28:], atol=0.01)
    np.testing.assert_allclose(stretched[8:13], texture_features(np.tile(image, 3))[8:13], rtol=0.06)


def test_the_markov_weights_of_a_field_made_with_known_ones():
    frequency = 2 * np.pi * np.fft.fftfreq(256)
    precision = 1 - 2 * 0.3 * np.cos(frequency) - 2 * 0.1 * np.cos(frequency)[:, None]
    field = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(0).normal(size=(256, 256))) / np.sqrt(precision)
    ).real
    expected = np.zeros(12)
    expected[[11, 7]] = 0.3, 0.1
    np.testing.assert_allclose(
        texture_features((128 + 20 * field).astype(np.uint8))[16:28], expected, atol=0.02
    )


@pytest.mark.parametrize("level", [0, 1, 77, 255])
@pytest.mark.parametrize("side", [32, 201])
@pytest.mark.filterwarnings("error")
def test_features_are_finite_on_a_blank_image_and_on_one_dot(level, side):
    grey, recipe = np.full((side, side), level, np.float32), ImageRecipe(features="all", size=(side, side))
    assert np.isfinite(recipe.describe(Picture(grey))).sum() == recipe.feature_count == 129
    grey[3, 4] = 255 - level
    assert np.isfinite(recipe.describe(Picture(grey))).all()


def test_the_largest_image_overflows_no_counter():
    black = np.zeros((MAX_SIDE, MAX_SIDE), np.uint8)
    assert window_products(black)[0, 0] == 256**2 * (MAX_SIDE - 4) ** 2
    assert count_neighbours(black).runs[:, -1].tolist() == [MAX_SIDE, 1, MAX_SIDE, 1]


@pytest.mark.parametrize(
    "shape, kind", [((4, 9), "u1"), ((9, MAX_SIDE + 1), "u1"), ((9, 9), "f4"), ((9,) * 3, "u1")]
)
@pytest.mark.parametrize("kernel", [count_neighbours, window_products])
def test_kernels_refuse_what_they_were_not_written_for(kernel, shape, kind):
    with pytest.raises(DataError, match="uint8 image"):
        kernel(np.zeros(shape, kind))


@pytest.mark.parametrize("at_end", [False, True])
def test_kernels_stay_inside_their_buffers(monkeypatch, at_end):
    run = counts._run

    def run_between_guard_pages(write, shape, *buffers):
        copies = [guarded(each.nbytes, at_end).view(each.dtype).reshape(each.shape) for each in buffers]
        for copy, buffer in zip(copies, buffers, strict=True):
            copy[:] = buffer
        run(write, shape, *copies)
        for copy, buffer in zip(copies, buffers, strict=True):
            buffer[:] = copy

    rng = np.random.default_rng(0)
    shapes = [(5, width) for width in range(5, 40)] + [(MAX_SIDE, 5), (5, MAX_SIDE)]
    images = [rng.integers(low, 256, shape, np.uint8) for shape in shapes for low in (0, 255)]
    expected = list(map(texture_features, images))
    monkeypatch.setattr(counts, "_run", run_between_guard_pages)
    np.testing.assert_array_equal(list(map(texture_features, images)), expected)


def test_local_patterns_match_scikit_image():
    image = np.random.default_rng(0).integers(0, 2**40, (30, 30))
    # scikit-image takes its diagonal neighbours on the unit circle.
    angles = np.arange(8) * np.pi / 4
    ring = [
        shift(image / 1, (np.sin(angle), -np.cos(angle)), order=1)[2:-2, 2:-2].ravel() for angle in angles
    ]
    expected = (
        np.bincount(local_binary_pattern(image, 8, 1, "uniform")[2:-2, 2:-2].astype(int).ravel()) / 26**2
    )
    np.testing.assert_allclose(pyramid.local_patterns(np.array(ring), image[2:-2, 2:-2].ravel()), expected)


def test_pyramid_features_ignore_turns_and_mirrors_but_not_texture():
    rng = np.random.default_rng(0)
    crack = texture("crack", rng, 64)[:, :51].astype(np.float32)
    features = pyramid.pyramid_features(crack)
    for moved in (np.rot90(crack), crack[::-1], crack[:, ::-1]):
        np.testing.assert_allclose(pyramid.pyramid_features(moved), features, atol=1e-4)
    assert (
        np.abs(pyramid.pyramid_features(texture("pore", rng, 64).astype(np.float32)) - features).max() > 0.5
    )


def test_preprocessing_keeps_an_echo_and_drops_noise_and_speckle():
    rng = np.random.default_rng(0)
    clean = np.zeros((65, 80, 3), np.float32) + np.float32([30, 30, 160])
    clean[20:40, 30:50] = 230, 60, 30
    noisy = clean + rng.normal(0, 8, clean.shape).astype(np.float32)
    assert (wavelet_filter(noisy) - clean).std() < 0.8 * (noisy - clean).std()
    noisy[5, 5] = 255
    grey = preprocess(noisy)
    assert abs(grey[23:37, 33:47].mean() - 107) < 3
    grey[18:42, 28:52] = 0
    assert not grey.any()


def test_the_threshold_is_otsus():
    grey = np.random.default_rng(0).gamma(2, 15, (41, 41)).astype(int)
    distance = np.abs(grey - np.median(grey)).astype(np.uint8)
    np.testing.assert_array_equal(foreground(np.dstack([grey] * 3)), distance > threshold_otsu(distance))
