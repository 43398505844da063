"""The picture that a viewer would show, from a file or an image struct, and its pixels."""

import contextlib
import importlib.util
import io
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs.images.recipes import IMAGE_PIXELS, Recipe

# Not all that Pillow opens: for EPS it would run Ghostscript on a stranger's file.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
#: {OpenCV type: (Pillow mode, order of the bytes)}
_SPARK_MODES = {0: ("L", "L"), 16: ("RGB", "BGR"), 24: ("RGBA", "BGRA")}
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextlib.contextmanager
def strict_pillow(most_pixels: int) -> Iterator[None]:
    """Set Pillow's global limits, which another UDF in this worker may have changed."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS = most_pixels
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    Image.init()
    if "HEIF" not in Image.OPEN and importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def check_pixels(width: int, height: int, most_pixels: int, state: str = "holds a picture") -> None:
    if width * height > most_pixels:
        raise InvalidRowError(
            f"{state} of {width} by {height} pixels, {_past(most_pixels)}",
            f"{state} {_past(most_pixels)}",
        )


def from_file(data: bytes, most_pixels: int) -> Image.Image:
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        check_pixels(image.width, image.height, most_pixels)
        image.load()
        shown = _flattened(_eight_bit(_without_inks(image)))
        turn = _turn_upright(image)
        if turn is None:
            return shown
        return shown.transpose(turn)
    except (InvalidRowError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InvalidRowError(f"holds a picture {_past(most_pixels)}") from None
    except UnidentifiedImageError:
        fault = f"bytes that are no image, or not one of {', '.join(formats)}."
        raise InvalidRowError(f"holds {len(data):,} {fault}", f"holds {fault}") from None
    except Exception as error:  # Pillow's readers raise many kinds on a damaged file.
        fault = "holds an image that is cut off or damaged"
        raise InvalidRowError(f"{fault} ({error}).", f"{fault}.") from None


def from_struct(fields: Mapping[str, Any], most_pixels: int) -> Image.Image:
    width = fields["width"] or 0
    height = fields["height"] or 0
    data = fields["data"]
    if width < 1 or height < 1:
        raise InvalidRowError("holds a file that Spark could not read as an image.")
    check_pixels(width, height, most_pixels)
    mode, order = _SPARK_MODES.get(fields["mode"], ("", ""))
    if not mode or len(data) != width * height * len(order):
        raise InvalidRowError(
            f"holds {len(data):,} bytes in mode {fields['mode']}, which is not {width} by {height} "
            "pixels of 8-bit grey, BGR or BGRA.",
            "holds bytes that are not its pixels in 8-bit grey, BGR or BGRA.",
        )
    return _flattened(Image.frombytes(mode, (width, height), data, "raw", order))


def _past(most_pixels: int) -> str:
    return IMAGE_PIXELS.refusal(most_pixels)


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    """Return the transposition that a picture's EXIF orientation asks for.

    ImageOps.exif_transpose writes the tags anew, and fails on some cameras' own.
    """
    if image.format == "TIFF":  # Pillow turns these as it loads them.
        return None
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except (SyntaxError, ValueError, struct.error):  # A viewer ignores tags that it cannot read.
        return None


def _without_inks(image: Image.Image) -> Image.Image:
    """Convert a CMYK picture through its colour profile, which alone tells how its inks look."""
    if image.mode != "CMYK" or not image.info.get("icc_profile"):
        return image
    from PIL import ImageCms

    profile = io.BytesIO(image.info["icc_profile"])
    screen = ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, profile, screen, outputMode="RGB") or image
    except ImageCms.PyCMSError:  # A viewer, too, goes on without a profile that it cannot use.
        return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow's own conversion would clip it to nearly all white."""
    if not (
        image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
    ):
        if image.mode in ("I", "F"):
            raise InvalidRowError(
                "holds an image of 32-bit, signed or floating-point values, which has no one look. "
                "Convert it to 8 or 16 bits."
            )
        return image
    values = np.asarray(image)
    grey = (values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _flattened(image: Image.Image) -> Image.Image:
    """Put a picture on white, since the colours under transparent pixels are arbitrary."""
    if not ({"A", "a"} & set(image.getbands()) and image.mode != "LAB") and (
        image.info.get("transparency") is None
    ):
        return image
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def to_pixels(image: Image.Image, recipe: Recipe, levels: Array | None, most_pixels: int) -> Array:
    """Return a picture's pixels. Without `levels`, the bytes stay as they are."""
    mode = "RGB" if recipe.channels == 3 else "L"
    first_mode = {None: mode, "first": "L", "last": "RGB"}[recipe.grayscale]
    if image.mode != first_mode:
        image = image.convert(first_mode)
    height, width = recipe.resized((image.height, image.width))
    check_pixels(width, height, most_pixels, "holds a picture that would be resized to one")
    image = image.resize((width, height), Image.Resampling(recipe.resample))
    if recipe.crop:  # Past the picture's edge, Pillow fills with black, as transformers does.
        top, left = map(recipe.crop_offset, (height - recipe.crop[0], width - recipe.crop[1]))
        image = image.crop((left, top, left + recipe.crop[1], top + recipe.crop[0]))
    if recipe.grayscale:
        image = image.convert("L").convert(mode)
    planes = [np.asarray(band) for band in image.split()][:: -1 if recipe.flips_channels else 1]
    if levels is not None:
        planes = [values.take(plane) for values, plane in zip(levels, planes, strict=True)]
    return np.stack(planes, -recipe.channels_last)
