"""What transformers' image processors do where their config is silent."""

from typing import Any

_BILINEAR, _BICUBIC = 2, 3
_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def _square(size: int, resample: int, **more: Any) -> dict[str, Any]:
    return {"size": size, "resample": resample, "default_to_square": True, **more}


def _shortest_edge(size: int, resample: int, **more: Any) -> dict[str, Any]:
    return {**_square(size, resample, **more), "default_to_square": False}


_CROP = {"do_center_crop": True, "crop_size": 224}

#: By class name, in lower case and without its suffix. Any other has steps that we lack.
DEFAULTS: dict[str, dict[str, Any]] = {
    "beit": _square(224, _BICUBIC, crop_size=224, **_HALF),
    "bit": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "blip": _square(384, _BICUBIC, **_OPENAI),
    "chineseclip": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "clip": _shortest_edge(224, _BICUBIC, **_CROP, **_OPENAI),
    "convnext": _shortest_edge(384, _BICUBIC, crop_pct=0.875, **_HALF),
    "deit": _square(256, _BICUBIC, **_CROP, **_HALF),
    "detr": _shortest_edge(800, _BILINEAR, max_size=1333, do_pad=True, **_IMAGENET),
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
    "segformer": _square(512, _BILINEAR, **_IMAGENET),
    "siglip": {**_shortest_edge(224, _BICUBIC, **_HALF), "size": {"height": 224, "width": 224}},
    "vit": _square(224, _BILINEAR, **_HALF),
}

#: The settings that a processor takes and has no step for.
IGNORED = {
    "beit": ("do_pad",),
    "detr": ("default_to_square", "do_center_crop"),
    "mobilenetv2": ("do_pad",),
    "mobilevit": ("do_normalize", "do_pad"),
    "segformer": ("do_center_crop", "do_pad"),
}
