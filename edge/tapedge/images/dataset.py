"""Labelled image files as a table of features."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np
from PIL.Image import Resampling

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.images.colour import is_coloured
from tapedge.images.counts import MAX_SIDE
from tapedge.images.read import Box, Picture, read_image
from tapedge.images.recipe import MIN_SIDE, FeatureSet, ImageRecipe, is_blank, resampled
from tapedge.images.rows import repeated, row_problem
from tapedge.taps.problems import report_problems, say_left_out
from tapedge.taps.table import Row

SURVEYED = 200
COPY_EVERY = 4


@dataclass(frozen=True, eq=False)
class ImageSet:
    """features: (images, n) as `recipe` makes them; labels and specimens: (images,) names.

    copies: (some, n), the features of the images numbered in `copied` after a trip to another size and back.
    Resampling changes fine texture, so a model that never met it misnames images of other sizes.
    """

    recipe: ImageRecipe
    features: Array
    labels: Array
    specimens: Array
    files: list[Path]
    copies: Array
    copied: Array

    def with_copies(self) -> tuple[Array, Array]:
        """The features of the images and then of the copies, and the number of each row's image."""
        return np.vstack([self.features, self.copies]), np.append(np.arange(len(self.features)), self.copied)


def choose_recipe(
    rows: Sequence[Row], features: FeatureSet, crop: Box | None = None, preprocess: bool = False
) -> ImageRecipe:
    """The usual size of these images, and their range rounded out to a power of two.

    So 12-bit data in a 16-bit file fills the grey levels, and brightness still compares between images.
    """
    sizes, lowest, highest, coloured = [], 0.0, 1e-20, False
    for row in rows[:: len(rows) // SURVEYED + 1]:
        with suppress(DataError):  # `load_images` reports it.
            pixels, colours = read_image(row.file, crop)
            coloured |= is_coloured(colours)
            sizes.append(pixels.shape[::-1])
            lowest, highest = min(lowest, float(pixels.min())), max(highest, float(pixels.max()))
    size = np.quantile(sizes or [(MIN_SIDE, MIN_SIDE)], 0.5, axis=0, method="higher")
    width, height = np.rint(size * min(1, MAX_SIDE / size.max())).clip(MIN_SIDE).astype(int).tolist()
    below, above = (
        float(255 * 2 ** np.ceil(np.log2(end / 255))) if end else 0.0 for end in (-lowest, highest)
    )
    return ImageRecipe(
        features=features,
        size=(width, height),
        one_size=set(sizes) == {(width, height)},
        coloured=coloured,
        black=0 - below,
        span=below + above,
        crop=crop,
        preprocess=preprocess,
    )


def load_images(rows: Iterable[Row], recipe: ImageRecipe, problems: Sequence[str] = ()) -> ImageSet:
    """An image that comes twice is kept once. Any problem, or any given, is an error that lists them all."""
    found, repeats = list(problems), list[str]()
    features: list[Array] = []
    copies, rng = {}, np.random.default_rng(0)
    kept: dict[bytes, Row] = {}
    for row in rows:
        try:
            if is_blank((view := recipe.read(row.file)).pixels):
                raise DataError(f"{row.file} is blank, so nothing can be learnt from it.")
            twin = kept.setdefault(
                blake2b(b"".join(map(np.ndarray.tobytes, view)), digest_size=16).digest(), row
            )
            if twin is not row:
                (repeats if twin.label == row.label else found).append(repeated(row, twin))
            else:
                if len(features) % COPY_EVERY == 0:
                    copies[len(features)] = recipe.describe(_resized_and_back(view, rng))
                features.append(recipe.describe(view))
        except DataError as error:
            found.append(row_problem(row, error))
    report_problems(found)
    say_left_out(repeats)
    labels, specimens = np.array([(row.label, row.specimen) for row in kept.values()]).T
    files = [row.file for row in kept.values()]
    return ImageSet(
        recipe,
        np.array(features),
        labels,
        specimens,
        files,
        np.array([*copies.values()]),
        np.array([*copies]),
    )


def _resized_and_back(view: Picture, rng: np.random.Generator) -> Picture:
    (height, width), scale = view.pixels.shape, 2 ** rng.uniform(-0.7, 0.7)
    method = rng.choice([Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS])
    other = resampled(view.pixels, (round(width * scale), round(height * scale)), int(method))
    return view._replace(pixels=resampled(other, (width, height)).clip(0, 255))
