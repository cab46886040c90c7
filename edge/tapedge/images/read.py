"""Image files as arrays of real numbers, whatever their format, depth and palette."""

import ctypes
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, _imaging

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.images.colour import GREY, colour_features
from tapedge.taps.folders import IMAGE_FORMATS

MAX_PIXELS = 50_000_000

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels from the top left corner; right and bottom are outside the box."""

# A damaged file gets our one error, and none from Pillow or its libtiff on stderr.
logging.getLogger("PIL").addHandler(logging.NullHandler())
with suppress(AttributeError):
    ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)


class Picture(NamedTuple):
    """An image's pixels, and the `colour_features` that it had."""

    pixels: Floats
    colours: Array = GREY


def read_image(path: Path, crop: Box | None = None, rgb: bool = False) -> Picture:
    """Pixels are (height, width) brightness, or with `rgb` (height, width, 3); 8- and 16-bit white are 255.

    The image is turned as its EXIF tag says, and transparent parts are black. Float and 32-bit images
    keep their values.
    """
    image = _decode(path)
    if crop:
        if crop[2] > image.width or crop[3] > image.height:
            box = ",".join(map(str, crop))
            raise DataError(f"{path} is {image.width} x {image.height} pixels, too small for the crop {box}.")
        image = image.crop(crop)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, np.float32) / np.float32(257 if image.mode.startswith("I;16") else 1)
        if not (np.abs(pixels) < 1e30).all():
            raise DataError(f"{path} has pixels that are not finite numbers.")
        return Picture(np.stack([pixels] * 3, axis=-1) if rgb else pixels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return Picture(np.asarray(image.convert("RGB" if rgb else "L"), np.float32), colour_features(image))


def _decode(path: Path) -> Image.Image:
    too_large = DataError(f"{path} is past the limit of {MAX_PIXELS // 10**6} million pixels.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            # A phone's JPEG carries previews as further frames; elsewhere they are further scans.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise DataError(f"{path} holds several images; save each as a file of its own.")
            upright = ImageOps.exif_transpose(image)
            return upright.convert("RGB") if upright.mode == "LAB" else upright
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Exception as error:  # Pillow's decoders share no error family
        reason = (
            getattr(error, "strerror", None) or "it is damaged, or no PNG, JPEG, BMP, TIFF, GIF or WebP image"
        )
        raise DataError(f"Cannot read {path}: {reason}.") from error
