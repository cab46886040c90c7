"""How an image becomes the input of a user's own network."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from tapedge.arrays import Floats
from tapedge.card.form import Positive
from tapedge.card.stored import Part
from tapedge.images.read import read_image

MAX_INPUT_SIDE = 4096

Side = Annotated[int, Field(ge=2, le=MAX_INPUT_SIDE)]
Mean = Annotated[float, Field(gt=-1e12, lt=1e12)]


class NetworkInput(Part):
    """Stretch to `size` (width, height), scale white to `level`, take off `mean` and divide by `std`.

    mean, std: for red, green and blue. A network of one channel gets the brightness, and the first of each.
    """

    size: tuple[Side, Side]
    channels: Literal[1, 3]
    channels_last: bool
    level: Positive = 1.0
    mean: tuple[Mean, Mean, Mean] = (0, 0, 0)
    std: tuple[Positive, Positive, Positive] = (1, 1, 1)

    @staticmethod
    def of_shape(shape: Sequence[int]) -> "NetworkInput | None":
        """None unless the shape is that of one grey or colour image."""
        sizes = [size for size in shape if size > 1]
        sides, last = (sizes[1:], False) if sizes[:1] == [3] else (sizes[:2], True)
        if len(sizes) == 2:
            sides = sizes
        elif len(sizes) != 3 or prod(sizes) != 3 * prod(sides):
            return None
        if max(sides) > MAX_INPUT_SIDE:
            return None
        return NetworkInput(
            size=(sides[1], sides[0]), channels=1 if len(sizes) == 2 else 3, channels_last=last
        )

    @property
    def value_count(self) -> int:
        return self.channels * prod(self.size)

    def pixels(self, path: Path) -> Floats:
        """(channels, height, width) from 0 to 1, resized as by torchvision's `Resize`."""
        planes = np.moveaxis(np.atleast_3d(read_image(path, rgb=self.channels == 3).pixels), 2, 0)
        resized = [Image.fromarray(plane).resize(self.size, Image.Resampling.BILINEAR) for plane in planes]
        return np.array(resized, np.float32) / np.float32(255)

    def scaled(self, pixels: Floats) -> Floats:
        """The network's input, flat."""
        mean, std = np.array([self.mean, self.std], np.float32)[:, : self.channels, None, None]
        values = (pixels * np.float32(self.level) - mean) / std
        return np.ravel(np.moveaxis(values, 0, 2) if self.channels_last else values)

    def read(self, path: Path) -> Floats:
        return self.scaled(self.pixels(path))
