"""One set of images with all features serves every architecture, so that none is described twice."""

from dataclasses import replace

import numpy as np

from tapedge.images import pyramid, texture
from tapedge.images.dataset import ImageSet
from tapedge_calibration.image_model import features_for


def as_loaded_for(arch: str, images: ImageSet) -> ImageSet:
    if (wanted := features_for(arch)) == images.recipe.features:
        return images
    unwanted = slice(texture.COUNT, texture.COUNT + pyramid.COUNT)
    features, copies = (np.delete(rows, unwanted, axis=1) for rows in (images.features, images.copies))
    recipe = images.recipe.model_copy(update={"features": wanted})
    return replace(images, recipe=recipe, features=features, copies=copies)
