"""Reading torchvision's transforms as an image config."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparkml_infer.errors import ParamError

_PRESETS = ("ImageClassification", "ObjectDetection", "SemanticSegmentation")
_TO_BYTES = ("MaybePILToTensor", "PILToTensor", "ToImage")
_TO_FLOATS = ("MaybeToTensor", "ToTensor")
_WITHOUT_EFFECT = ("Identity", "RGB", "ToPureTensor")


def is_of_torchvision(source: object) -> bool:
    return type(source).__module__.startswith("torchvision.")


def read_transforms(source: Any) -> dict[str, Any]:
    """Return the config that gives the values of some transforms, or of a weights' own."""
    if hasattr(source, "url"):
        source = source.transforms()
    if type(source).__name__ in _PRESETS:
        return _of_preset(source)
    config: dict[str, Any] = {"do_resize": False, "do_rescale": False}
    is_tensor = False
    for step in _steps(source):
        kind = type(step).__name__
        if kind == "Resize":
            is_first = not (is_tensor or config["do_resize"] or "crop_size" in config)
            _require(is_first, step, "only once, before a crop and before it makes a tensor")
            _require(step.max_size is None, step, "only without max_size")
            config |= _resizing(step.size, step.interpolation)
        elif kind == "CenterCrop":
            _require(
                config.keys().isdisjoint(("crop_size", "image_mean")), step, "only once, early"
            )
            config["crop_size"] = list(step.size)
        elif kind == "Grayscale":
            _require(not is_tensor, step, "only before it makes a tensor")
            config.setdefault("grayscale", "last" if config["do_resize"] else "first")
        elif kind in (*_TO_BYTES, *_TO_FLOATS):
            config["do_rescale"] |= kind in _TO_FLOATS and not is_tensor
            is_tensor = True
        elif kind in ("ConvertImageDtype", "ToDtype"):
            is_float = str(step.dtype) in ("torch.float32", "torch.float64")
            _require(is_tensor and is_float, step, "only from a tensor to float32")
            config["do_rescale"] |= getattr(step, "scale", True)
        elif kind == "Normalize":
            _require("image_mean" not in config, step, "only once")
            config |= _normalising(step)
        else:
            _require(kind in _WITHOUT_EFFECT, step, "in no place")
    return config


def _steps(source: Any) -> Iterator[Any]:
    if type(source).__name__ == "Compose":
        for step in source.transforms:
            yield from _steps(step)
    else:
        yield source


def _of_preset(preset: Any) -> dict[str, Any]:
    config: dict[str, Any] = {"do_resize": False, "do_rescale": True}
    if getattr(preset, "resize_size", None):
        config |= _resizing(preset.resize_size, preset.interpolation)
    if hasattr(preset, "crop_size"):
        config["crop_size"] = np.resize(preset.crop_size, 2).tolist()
    if hasattr(preset, "mean"):
        config |= _normalising(preset)
    return config


def _resizing(size: Any, interpolation: Any) -> dict[str, Any]:
    sides = np.ravel(size).tolist()
    resample = getattr(interpolation, "value", interpolation)
    if not isinstance(resample, numbers.Integral):
        resample = resample.removesuffix("-exact")
    if len(sides) == 1:
        sides = {"shortest_edge": sides[0]}
    return {"do_resize": True, "size": sides, "resample": resample}


def _normalising(step: Any) -> dict[str, Any]:
    mean, std = (np.asarray(values).ravel().tolist() for values in (step.mean, step.std))
    return {"image_mean": mean, "image_std": std}


def _require(holds: bool, step: Any, place: str) -> None:
    if not holds:
        raise ParamError(
            f"imageConfig takes the step {type(step).__name__} {place}. Give the transforms for "
            "evaluation: Resize, CenterCrop, Grayscale, ToTensor and Normalize, in that order."
        )
