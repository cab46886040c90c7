"""How a model's images become features. It is kept in the model card, so that judging repeats training."""

from math import isclose
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field, ValidationError, field_validator

from tapedge.arrays import Array, Floats
from tapedge.card.form import Card
from tapedge.card.stored import Part
from tapedge.errors import ModelError
from tapedge.images import colour, pyramid, texture
from tapedge.images.counts import MAX_SIDE
from tapedge.images.network_input import NetworkInput
from tapedge.images.read import Box, Picture, read_image

MIN_SIDE = 32

FeatureSet = Literal["texture", "all"]
"""The paper's features, or those followed by the pyramid's."""

Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]


class ImageRecipe(Part):
    """Crop, resample to `size` (width, height), and scale so that `black` + `span` is white.

    one_size: the training images all had that size, so none was resampled.
    coloured: some of them had colours, so colour features follow the others.
    network: how to feed a user's own network. The features then serve only the checks.
    """

    features: FeatureSet
    size: tuple[Side, Side]
    one_size: bool = True
    coloured: bool = False
    black: Annotated[float, Field(gt=-1e31, le=0)] = 0.0
    span: Annotated[float, Field(gt=1e-31, lt=1e32)] = 255.0
    crop: Box | None = None
    preprocess: bool = False
    network: NetworkInput | None = None

    @field_validator("crop")
    @classmethod
    def _encloses_something(cls, crop: Box | None) -> Box | None:
        if crop and not (0 <= crop[0] < crop[2] and 0 <= crop[1] < crop[3]):
            raise ValueError("expected left < right and top < bottom, from 0 up")
        return crop

    @property
    def feature_count(self) -> int:
        return texture.COUNT + pyramid.COUNT * (self.features == "all") + colour.COUNT * self.coloured

    def read(self, path: Path) -> Picture:
        """(height, width) grey levels from 0 to 255, at the model's size."""
        pixels, colours = read_image(path, self.crop, self.preprocess)
        return Picture(self.grey(resampled(pixels, self.size)), colours)

    def views(self, path: Path) -> list[Picture]:
        """What an image may be, the likelier first. One of another size shows the usual field at another
        scale, which is likelier if it has the usual shape, or else another field at the usual scale."""
        pixels, colours = read_image(path, self.crop, self.preprocess)
        views, size = [self.grey(resampled(pixels, self.size))], pixels.shape[1::-1]
        if self.one_size and size != self.size and min(size) >= MIN_SIDE and max(size) <= MAX_SIDE:
            same_shape = isclose(size[0] / size[1], self.size[0] / self.size[1], rel_tol=0.05)
            views.insert(1 if same_shape else 0, self.grey(pixels))
        return [Picture(view, colours) for view in views]

    def grey(self, pixels: Floats) -> Floats:
        """Grey levels from 0 to 255 for the pixels that `read_image` gave."""
        pixels = np.asarray(np.clip(pixels - self.black, 0, self.span) * (255 / self.span), np.float32)
        if not self.preprocess:
            return pixels
        from tapedge.images.preprocess import preprocess

        return preprocess(pixels)

    def describe(self, view: Picture) -> Array:
        """(feature_count,)"""
        grey, colours = view
        stretch = self.size[0] / grey.shape[1], self.size[1] / grey.shape[0]
        found = [texture.texture_features(np.rint(grey).astype(np.uint8), stretch)]
        if self.features == "all":
            found.append(pyramid.pyramid_features(grey))
        return np.concatenate([*found, colours] if self.coloured else found)


def recipe_of(card: Card) -> ImageRecipe:
    try:
        return ImageRecipe.model_validate(card.recipe)
    except ValidationError as error:
        raise ModelError(
            "its card describes images in a way that is damaged or newer than this tapedge"
        ) from error


def descriptor_of(features: Array) -> Array:
    """What a card's checks weigh. Heavy tails are compressed, or one odd specimen would widen a check."""
    wide, rest = features[..., : texture.HEAVY_TAILED], features[..., texture.HEAVY_TAILED :]
    return np.concatenate([np.arcsinh(1000 * wide), rest], axis=-1)


def resampled(pixels: Floats, size: tuple[int, int], method: int = Image.Resampling.LANCZOS) -> Floats:
    """Whole numbers stay whole, since local patterns tell equal neighbours from nearly equal ones."""
    if pixels.shape[1::-1] == size:
        return pixels
    if pixels.ndim == 3:
        return np.dstack([resampled(pixels[..., channel], size, method) for channel in range(3)])
    found = np.asarray(Image.fromarray(pixels).resize(size, method))
    return np.rint(found) if np.array_equal(pixels, np.rint(pixels)) else found


def is_blank(grey: Floats) -> bool:
    """No pixel is a whole grey level from another."""
    return bool(grey.max() - grey.min() < 1)
