"""Following a recipe."""

import functools

import numpy as np
from PIL import Image

from sparkml_infer.batching.arrays import Array
from sparkml_infer.images.decoding import check_pixels
from sparkml_infer.images.recipe import Recipe
from sparkml_infer.model.dtypes import DType


def to_pixels(image: Image.Image, recipe: Recipe, dtype: DType, most_pixels: int) -> Array:
    mode = "RGB" if recipe.channels == 3 else "L"
    image = image if image.mode == mode else image.convert(mode)
    height, width = recipe.resized((image.height, image.width))
    check_pixels(width, height, most_pixels, "holds a picture that would be resized to one")
    image = image.resize((width, height), Image.Resampling(recipe.resample))
    if recipe.crop:  # Past the picture's edge, Pillow fills with black, as transformers does.
        top, left = (height - recipe.crop[0]) // 2, (width - recipe.crop[1]) // 2
        image = image.crop((left, top, left + recipe.crop[1], top + recipe.crop[0]))
    pairs = zip(_values_by_byte(recipe, dtype), image.split(), strict=True)
    planes = [values.take(np.asarray(band)) for values, band in pairs]
    return np.stack(planes[::-1] if recipe.flips_channels else planes, -recipe.channels_last)


@functools.lru_cache(maxsize=16)
def _values_by_byte(recipe: Recipe, dtype: DType) -> Array:
    """For each channel, what its 256 levels become."""
    mean, std = (np.array(numbers)[:, np.newaxis] for numbers in (recipe.mean, recipe.std))
    values: Array = ((np.arange(256) * recipe.rescale - mean) / std).astype(dtype)
    return values
