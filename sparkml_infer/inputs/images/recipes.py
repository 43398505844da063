"""The steps from a picture to a row of pixels, read from a preprocessor config."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ParamError, format_names
from sparkml_infer.model import configs
from sparkml_infer.model.limits import Limit
from sparkml_infer.model.variables import (
    DType,
    RowShape,
    Variable,
    row_shape,
    shape_text,
    tensor_dtype,
)

IMAGE_PIXELS = Limit("imagePixels", 120_000_000)

#: Height and width.
Size: TypeAlias = tuple[int, int]

_BILINEAR = 2
_BICUBIC = 3
_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}

_CROP = {"do_center_crop": True, "crop_size": 224}
_LIKE_DETR = ("conditionaldetr", "deformabledetr", "detr", "yolos")
_YOLOS_MULTIPLE = 16

#: The settings that a processor takes and has no step for.
IGNORED = {
    "beit": ("do_pad",),
    **dict.fromkeys(_LIKE_DETR, ("default_to_square", "do_center_crop")),
    "mobilenetv2": ("do_pad",),
    "mobilevit": ("do_normalize", "do_pad"),
    "rtdetr": ("do_center_crop",),
    "segformer": ("do_center_crop", "do_pad"),
}

_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_KEYS = (
    *("do_resize", "size", "max_size", "default_to_square", "resample"),
    *("do_center_crop", "crop_size", "crop_pct"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
    *("do_flip_channel_order", "data_format", "do_convert_rgb", "processor_class"),
    "grayscale",
)
# As Pillow numbers them.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_FORMATS = {"channels_first": False, "nchw": False, "channels_last": True, "nhwc": True}
# From this size on, ConvNeXt's processor squashes a picture and does not crop it.
_CROP_PCT_BELOW = 384


@dataclass(frozen=True)
class Recipe:
    #: Resize to exactly this, or else keep the proportions and meet the edges below, or neither.
    exact_size: Size | None
    shortest_edge: int | None
    longest_edge: int | None
    #: One of Pillow's filters.
    resample: int
    crop: Size | None
    #: A value becomes (value * rescale - mean) / std, with a mean and a std for each channel.
    rescale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    #: Blue first.
    flips_channels: bool
    channels_last: bool
    #: torchvision and timm round the offset of a crop, where transformers floors it.
    rounds_crop: bool = False
    #: Both sides of a resized picture are lowered to a multiple of this.
    multiple: int = 1
    #: Whether a picture loses its colours before it is resized or after, even with three channels.
    grayscale: Literal["first", "last"] | None = None

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def size(self) -> RowShape:
        """The final height and width, where all pictures get the same."""
        return self.crop or self.exact_size or (None, None)

    def levels(self, dtype: DType) -> Array:
        """Return what the 256 levels of each channel become, in the model's order of channels."""
        mean, std = (np.array(numbers)[:, np.newaxis] for numbers in (self.mean, self.std))
        values: Array = ((np.arange(256) * self.rescale - mean) / std).astype(dtype)
        if self.flips_channels:
            return values[::-1]
        return values

    @property
    def row_shape(self) -> RowShape:
        if self.channels_last:
            return (*self.size, self.channels)
        return (self.channels, *self.size)

    def resized(self, size: Size) -> Size:
        """Return the size after resizing, rounded exactly as transformers rounds it."""
        if self.shortest_edge is None:
            return self.exact_size or size
        short, long = sorted(size)
        wanted: float = self.shortest_edge
        if self.longest_edge and long / short * wanted > self.longest_edge:
            wanted = self.longest_edge * short / long
        if round(wanted) != short or (self.multiple > 1 and size[1] < size[0]):
            short, long = max(round(wanted), 1), int(wanted * long / short)
        short, long = (max(side - side % self.multiple, 1) for side in (short, long))
        if size[0] <= size[1]:
            return (short, long)
        return (long, short)

    def crop_offset(self, spare: int) -> int:
        if self.rounds_crop and spare < 0:  # torchvision pads first, and less at the start.
            return -(-spare // 2)
        if self.rounds_crop:
            return round(spare / 2)
        return spare // 2


def _square(size: int, resample: int, **more: Any) -> dict[str, Any]:
    return {"size": size, "resample": resample, "default_to_square": True, **more}


def _shortest_edge(size: int, resample: int, **more: Any) -> dict[str, Any]:
    return {**_square(size, resample, **more), "default_to_square": False}


#: By class name, in lower case and without its suffix. Any other has steps that we lack.
DEFAULTS: dict[str, dict[str, Any]] = {
    "beit": _square(224, _BICUBIC, crop_size=224, **_HALF),
    "bit": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "blip": _square(384, _BICUBIC, **_OPENAI),
    "chineseclip": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "clip": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "convnext": _shortest_edge(384, _BICUBIC, crop_pct=0.875, **_HALF),
    "deit": _square(256, _BICUBIC, **_CROP, **_HALF),
    **dict.fromkeys(
        _LIKE_DETR, _shortest_edge(800, _BILINEAR, max_size=1333, do_pad=True, **_IMAGENET)
    ),
    "mobilenetv1": _shortest_edge(256, _BILINEAR, **_CROP, **_HALF),
    "mobilenetv2": _shortest_edge(256, _BILINEAR, **_CROP, **_HALF),
    "mobilevit": _shortest_edge(
        224,
        _BICUBIC,
        do_center_crop=True,
        crop_size=256,
        do_flip_channel_order=True,
        do_normalize=False,
    ),
    "pvt": _square(224, _BICUBIC, **_IMAGENET),
    "rtdetr": {
        **_shortest_edge(640, _BILINEAR, do_normalize=False, **_IMAGENET),
        "size": {"height": 640, "width": 640},
    },
    "segformer": _square(512, _BILINEAR, **_IMAGENET),
    "siglip": {**_shortest_edge(224, _BICUBIC, **_HALF), "size": {"height": 224, "width": 224}},
    "vit": _square(224, _BILINEAR, **_HALF),
}


def read_recipe(config: Mapping[str, Any], model_type: str | None, variable: Variable) -> Recipe:
    """Read the steps of a preprocessor config.

    `model_type` names the processor of a config that names none, as it does in transformers.
    """
    settings = {key: value for key, value in config.items() if value is not None}
    declared = row_shape(variable) or (None, None, None)
    try:
        if configs.TIMM_SETTINGS in settings:
            recipe = replace(
                _recipe(_of_timm(settings[configs.TIMM_SETTINGS]), declared), rounds_crop=True
            )
        else:
            recipe = _recipe(_with_defaults(settings, model_type, variable), declared)
            is_of_transformers = model_type or _named_processor(settings) or "crop_pct" in settings
            recipe = replace(recipe, rounds_crop=not is_of_transformers)
        if processor_family(settings, model_type) == "yolos":
            recipe = replace(recipe, multiple=_YOLOS_MULTIPLE)
    except (KeyError, TypeError, ValueError) as error:
        raise ParamError(
            f"The image config cannot be used: {error}. Correct imageConfig."
        ) from None
    # Without a resize, each picture must fit as it is.
    fits_itself = recipe.size == (None, None) and recipe.shortest_edge is None
    sizes = zip(declared, recipe.row_shape, strict=True)
    if not fits_itself and any(size not in (None, recipe_size) for size, recipe_size in sizes):
        raise ParamError(
            f"The image config gives rows of shape {shape_text(recipe.row_shape)}, but the input "
            f"is {variable}. Set imageConfig with that size or crop_size."
        )
    scales = recipe.rescale != 1 or set(recipe.mean) != {0} or set(recipe.std) != {1}
    if tensor_dtype(variable).kind != "f" and (scales or str(variable.dtype) in ("int8", "bool")):
        raise ParamError(
            f"The input {variable} cannot hold the values that the image config gives. An integer "
            "input must take 0 to 255, with do_rescale and do_normalize set to false."
        )
    return recipe


def processor_family(config: Mapping[str, Any], model_type: str | None) -> str:
    processor = str(_named_processor(config) or model_type)
    return re.sub(r"(imageprocessor|featureextractor).*|_", "", processor.lower())


def _named_processor(config: Mapping[str, Any]) -> str | None:
    return next((str(config[key]) for key in _TYPE_KEYS if config.get(key) is not None), None)


def _of_timm(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Translate timm's steps for evaluation to the keys of transformers."""
    stated = {key: value for key, value in dict(settings).items() if value}
    crop = list(stated.get("input_size", (3, 224, 224))[-2:])
    mode = stated.get("crop_mode", "center")
    size = [math.floor(side / _positive(stated.get("crop_pct", 0.875))) for side in crop]
    if mode != "squash" and (mode != "center" or size[0] != size[1]):
        raise ValueError(f"timm's crop_mode {mode!r} for an input of {crop} is not supported")
    if any(side < cropped for side, cropped in zip(size, crop, strict=True)):
        raise ValueError("a crop_pct of timm above 1 is not supported")
    return {
        "size": size if mode == "squash" else {"shortest_edge": size[0]},
        "resample": stated.get("interpolation", "bicubic"),
        "crop_size": crop,
        "do_rescale": True,
        "image_mean": stated.get("mean", _IMAGENET["image_mean"]),
        "image_std": stated.get("std", _IMAGENET["image_std"]),
    }


def _with_defaults(
    settings: dict[str, Any], model_type: str | None, variable: Variable
) -> dict[str, Any]:
    processor = _named_processor(settings)
    family = processor_family(settings, model_type)
    if family in DEFAULTS:
        defaults = DEFAULTS[family]
        for key in IGNORED.get(family, ()):
            settings.pop(key, None)
        for key in ("crop_pct", "do_flip_channel_order", "max_size"):
            if key not in defaults:  # Those that do not know the key ignore it.
                settings.pop(key, None)
        if family == "clip" and settings.get("use_square_size"):
            settings["size"] = [
                defaults["size"]
            ] * 2  # transformers then ignores the config's size.
        if isinstance(settings.get("size"), Mapping):
            defaults = {**defaults, "max_size": None}
        return {"do_center_crop": False, "do_rescale": True, **defaults, **settings}
    if processor is not None:
        raise ValueError(
            f"the steps of {processor} are not supported, only those of {format_names(DEFAULTS)}. "
            f"If a resize, a crop and a normalisation will do, give them without a {_TYPE_KEYS[0]}"
        )
    if unknown := [key for key in settings if key not in _KEYS]:
        raise ValueError(f"there is no setting {format_names(unknown)}, only {format_names(_KEYS)}")
    crops = "crop_size" in settings and settings.get("do_center_crop", True)
    is_explained = not settings.keys().isdisjoint(("crop_pct", "default_to_square"))
    if isinstance(settings.get("size"), int) and crops and not is_explained:
        raise ValueError(
            "a size of one number before a crop is ambiguous. Write {'shortest_edge': n} or "
            "{'height': n, 'width': n}"
        )
    return {
        "default_to_square": "crop_pct" not in settings,
        "do_rescale": tensor_dtype(variable).kind == "f" or "rescale_factor" in settings,
        **settings,
    }


def _recipe(config: Mapping[str, Any], declared: RowShape) -> Recipe:
    channels_last = _channels_last(config, declared)
    if channels_last:
        channels, *fixed = (declared[2], *declared[:2])
    else:
        channels, *fixed = declared
    if channels not in (None, 1, 3):
        raise ValueError(f"the input has {channels} channels, and a picture gives 1 or 3")
    exact, shortest, longest = _resizing(config)
    crops = config.get("do_center_crop", "crop_size" in config)
    crop = None
    if crops:
        crop = _size(config.get("crop_size"), "crop_size")
    if "crop_pct" in config and shortest is not None:
        if longest or (shortest < _CROP_PCT_BELOW and crop not in (None, (shortest, shortest))):
            raise ValueError("crop_pct cannot be combined with a crop_size or a longest edge")
        if shortest < _CROP_PCT_BELOW:
            crop = (shortest, shortest)
            shortest = int(shortest / _positive(config["crop_pct"]))
        else:
            exact = (shortest, shortest)
            shortest = None
    if not ("size" in config or crop or None in fixed) and config.get("do_resize", True):
        exact = _size(fixed, "size")
    padded = None
    if config.get("do_pad"):
        padded = config.get("pad_size")
    if padded and _size(padded, "pad_size") != (crop or exact):
        raise ValueError("do_pad with a pad_size is not supported")
    rescales = config["do_rescale"]
    normalises = config.get("do_normalize", "image_mean" in config or "image_std" in config)
    if normalises and not {"image_mean", "image_std"} <= set(config):
        raise ValueError("normalising needs image_mean and image_std")
    if normalises:
        mean = config["image_mean"]
        std = config["image_std"]
    else:
        mean = 0
        std = 1
    if config.get("grayscale") not in (None, "first", "last"):
        raise ValueError("grayscale must be 'first' or 'last'")
    return Recipe(
        exact_size=exact,
        shortest_edge=shortest,
        longest_edge=longest,
        resample=_filter(config.get("resample", "bilinear")),
        crop=crop,
        rescale=_positive(config.get("rescale_factor", 1 / 255)) if rescales else 1,
        mean=_each_channel(mean, channels or 3, "image_mean"),
        std=tuple(map(_positive, _each_channel(std, channels or 3, "image_std"))),
        flips_channels=bool(config.get("do_flip_channel_order")),
        channels_last=channels_last,
        grayscale=config.get("grayscale"),
    )


def _channels_last(config: Mapping[str, Any], declared: RowShape) -> bool:
    """Return whether the channels are the last axis.

    The input's shape decides where it can, since processors save a default data_format.
    """
    first, last = (size in (1, 3) for size in (declared[0], declared[2]))
    stated = str(config.get("data_format", "channels_first")).lower()
    if stated not in _FORMATS:
        raise ValueError(f"data_format must be one of {format_names(_FORMATS)}")
    if first != last:
        return last
    return _FORMATS[stated]


def _resizing(config: Mapping[str, Any]) -> tuple[Size | None, int | None, int | None]:
    """Return an exact size, or the shortest edge and any longest one."""
    size = config.get("size")
    if size is None or not config.get("do_resize", True):
        return None, None, None
    if isinstance(size, int) and not config["default_to_square"]:
        size = {"shortest_edge": size}
    if isinstance(size, Mapping) and size.get("shortest_edge"):
        longest = size.get("longest_edge") or config.get("max_size")
        return None, _whole(size["shortest_edge"]), longest and _whole(longest)
    return _size(size, "size"), None, None


def _size(size: Any, key: str) -> Size:
    if isinstance(size, Mapping):
        size = [size.get("height"), size.get("width")]
    if isinstance(size, list):
        sides = size
    else:
        sides = [size, size]
    if len(sides) != 2 or None in sides:
        raise ValueError(f"{key} must be a number, or have a height and a width")
    return _whole(sides[0]), _whole(sides[1])


def _filter(resample: Any) -> int:
    if resample in range(len(_FILTERS)):
        return int(resample)
    if str(resample).lower() not in _FILTERS:
        raise ValueError(f"resample must be one of {format_names(_FILTERS)}, or its number")
    return _FILTERS.index(resample.lower())


def _each_channel(values: Any, channels: int, key: str) -> tuple[float, ...]:
    numbers = np.asarray(values, float).ravel()
    if len(numbers) not in (1, channels) or not np.isfinite(numbers).all():
        raise ValueError(f"{key} must be one number, or one for each of {channels} channel(s)")
    return tuple(np.resize(numbers, channels).tolist())


def _positive(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{value!r} is not a positive number")
    return value


def _whole(value: Any) -> int:
    if _positive(value) % 1:
        raise ValueError(f"{value!r} is not a whole number of pixels")
    return int(value)
