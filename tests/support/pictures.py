"""Image files, and a model that gives its pixels back."""

import io

import numpy as np
from PIL import Image

from tests.support.models import identity

#: The picture as it is: no resizing, and values from 0 to 255.
UNCHANGED = {"do_rescale": False}


def noise(height, width, channels=3, seed=0):
    shape = (height, width, channels) if channels > 1 else (height, width)
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encoded(picture, format="PNG", **options):
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pixels(shape="[N,H,W,3]", element="float"):
    return identity(element, shape)
