import numpy as np
import pytest
from PIL import Image

from support.textures import texture
from tapedge.errors import DataError
from tapedge.images.dataset import choose_recipe
from tapedge.images.read import read_image
from tapedge.images.recipe import ImageRecipe, is_blank
from tapedge.taps.table import Row

GREY = texture("pore", np.random.default_rng(0))[:40]
WIDE = GREY.astype(np.uint16) * 257


def shuffled_palette():
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[GREY])
    image.putpalette(np.repeat(order, 3).tobytes())
    return image


@pytest.mark.parametrize(
    "name, image",
    [
        *((f"grey.{suffix}", Image.fromarray(GREY)) for suffix in ("png", "bmp", "TIF")),
        *((f"{mode}.png", Image.fromarray(GREY).convert(mode)) for mode in ("RGB", "RGBA", "LA")),
        *((f"{mode}.tiff", Image.fromarray(GREY).convert(mode)) for mode in ("CMYK", "F", "I")),
        *((f"palette.{suffix}", shuffled_palette()) for suffix in ("png", "bmp")),
        *((f"16-bit.{suffix}", Image.fromarray(WIDE)) for suffix in ("png", "tif")),
        ("big-endian.tif", Image.fromarray(WIDE.astype(">u2"))),
    ],
)
def test_one_picture_reads_the_same_however_it_is_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name).pixels, GREY)
    np.testing.assert_array_equal(read_image(tmp_path / name, rgb=True).pixels, np.dstack([GREY] * 3))
    assert not read_image(tmp_path / name).colours.any()


def test_a_jpeg_is_turned_as_its_tag_says(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", quality=100, exif=tags)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg").pixels, GREY, atol=2)


def test_what_is_transparent_is_black(tmp_path):
    alpha = np.full_like(GREY, 255)
    alpha[:10] = 0
    Image.fromarray(np.dstack([GREY, GREY, GREY, alpha])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, GREY * (alpha > 0))


def test_a_crop_cuts_away_the_frame_or_says_that_it_does_not_fit(tmp_path):
    Image.fromarray(np.pad(GREY, ((3, 9), (7, 20)), constant_values=255)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", (7, 3, 55, 43)).pixels, GREY)
    with pytest.raises(DataError, match="75 x 52 pixels, too small for the crop 7,3,76,43"):
        read_image(tmp_path / "a.png", (7, 3, 76, 43))


@pytest.mark.parametrize("preprocess", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (3, 500), (1500, 90)])
def test_any_size_is_resampled_to_the_models(tmp_path, size, preprocess):
    Image.fromarray(GREY).resize(size).save(tmp_path / "a.png")
    grey = ImageRecipe(features="all", size=(48, 40), preprocess=preprocess).read(tmp_path / "a.png").pixels
    assert grey.shape == (40, 48)
    assert grey.dtype == np.float32
    assert is_blank(grey) == (size == (1, 1))


@pytest.mark.parametrize(
    "pixels, low, high",
    [(GREY, 0, 255), (GREY.astype(np.uint16) * 16, 0, 255 / 16), (GREY / np.float32(4) - 63.75, -255 / 4, 0)],
)
def test_the_range_is_taken_from_the_training_images(tmp_path, pixels, low, high):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    recipe = choose_recipe([Row(tmp_path / "a.tif", "", "")], "all")
    assert (recipe.size, recipe.black, recipe.black + recipe.span) == ((48, 40), low, high)
    assert recipe.read(tmp_path / "a.tif").pixels.std() == pytest.approx(GREY.std(), rel=0.01)


def test_real_b_scans_keep_their_16_bits(shared):
    rows = [Row(file, "", "") for file in sorted(shared.glob("images/b-scans/*.png"))]
    greys = [choose_recipe(rows, "all").read(row.file).pixels for row in rows]
    assert min(len(np.unique(grey)) for grey in greys) > 1000
    assert 128 < np.max(greys) < 255


def test_unusable_files_are_named_with_the_cause(tmp_path):
    image = Image.fromarray(GREY)
    image.save(tmp_path / "pages.tif", append_images=[image])
    image.save(tmp_path / "eps.png", "EPS")
    image.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:500])
    Image.fromarray(np.full((9, 9), np.nan, np.float32)).save(tmp_path / "nan.tif")
    Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    causes = {
        "pages.tif": "several images",
        "eps.png": "no PNG",
        "cut.png": "damaged",
        "nan.tif": "not finite",
    }
    for name, cause in (causes | {"huge.png": "limit of 50 million", "missing.png": "No such file"}).items():
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate"])
def test_a_damaged_tiff_gives_the_error_and_prints_nothing(tmp_path, capfd, compression):
    Image.fromarray(GREY).save(path := tmp_path / "a.tif", compression=compression)
    path.write_bytes(path.read_bytes()[:8] + b"\xff" * 200 + path.read_bytes()[208:])
    with pytest.raises(DataError, match="damaged"):
        read_image(path)
    assert capfd.readouterr().err == ""
