"""What brightness leaves out. Two colours can be equally bright, as red and blue are in many colour maps."""

import numpy as np
from PIL import Image, ImageChops

from tapedge.arrays import Array

_SHARES = np.array([0.001, 0.02, 0.2, 0.8, 0.98, 0.999])
COUNT = 3 * len(_SHARES)
GREY = np.zeros(COUNT)
TINT = 8
"""Channels that differ by no more levels than this still count as grey."""


def colour_features(image: Image.Image) -> Array:
    """(COUNT,): quantiles of red - green, green - blue and blue - red."""
    if Image.getmodebase(image.mode) == "L":
        return GREY
    bands = image.convert("RGB").split()
    halves = (ImageChops.subtract(bands[k], bands[(k + 1) % 3], scale=2, offset=128) for k in range(3))
    places = [np.cumsum(half.histogram()).searchsorted(_SHARES * half.width * half.height) for half in halves]
    return np.asarray(2.0 * (np.concatenate(places) - 128))


def is_coloured(colours: Array) -> bool:
    return bool(np.abs(colours).max() > TINT)
