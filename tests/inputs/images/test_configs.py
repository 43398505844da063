"""Resizing, cropping and normalising as a config says."""

import ast
import json
import re

import numpy as np
import onnx
import pytest
from PIL import Image

from sparkml_infer import OnnxTransformer, ParamError, SchemaError
from sparkml_infer.inputs.images.recipes import DEFAULTS
from tests.support import models
from tests.support.pictures import UNCHANGED, encoded, noise, pixels
from tests.support.tables import BINARY, FLOAT

PICTURE = noise(8, 12)
MEAN, STD = [0.1, 0.2, 0.3], [0.5, 0.25, 2.0]


@pytest.fixture
def prepared(score_alone):
    def prepared(config, model=None, picture=PICTURE):
        results = score_alone(
            model or pixels("[N,3,H,W]"),
            {"x": (BINARY, [encoded(picture)])},
            imageConfig=config,
            outputFormat="nested",
        )
        return np.array(results["y"][0])

    return prepared


def resized(height, width, resample=Image.BILINEAR):
    return np.asarray(Image.fromarray(PICTURE).resize((width, height), resample))


@pytest.mark.parametrize(
    ("shape", "more", "axes"),
    [
        ("[N,3,4,4]", {}, (2, 0, 1)),
        ("[N,4,4,3]", {}, (0, 1, 2)),
        ("[N,4,4,3]", {"data_format": "channels_first"}, (0, 1, 2)),
        ("[N,C,H,W]", {}, (2, 0, 1)),
        ("[N,H,W,C]", {"data_format": "NHWC"}, (0, 1, 2)),
    ],
)
def test_resize_crop_rescale_normalise(prepared, shape, more, axes):
    config = {"size": {"shortest_edge": 6}, "crop_size": 4, "image_mean": MEAN, "image_std": STD}
    expected = (resized(6, 9)[1:5, 2:6] / 255 - MEAN) / STD
    np.testing.assert_allclose(
        prepared(config | more, pixels(shape)), expected.transpose(axes), atol=1e-6
    )


def test_size_comes_from_the_model_and_integers_are_not_scaled(prepared):
    got = prepared({"resample": "bicubic"}, pixels("[N,5,7,3]", "uint8"))
    assert np.array_equal(got, resized(5, 7, Image.BICUBIC))


def test_one_channel_and_blue_first(prepared):
    grey = np.asarray(Image.fromarray(PICTURE).convert("L"))
    assert np.array_equal(prepared(UNCHANGED, pixels("[N,1,H,W]")), [grey])
    flipped = prepared(UNCHANGED | {"do_flip_channel_order": True}, pixels())
    assert np.array_equal(flipped, PICTURE[..., ::-1])


def test_config_beside_the_model_or_as_a_file(prepared, tmp_path):
    onnx.save(pixels("[N,4,4,3]"), tmp_path / "model.onnx")
    path = tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps({"size": 4}), encoding="utf-8-sig")
    plain = resized(4, 4) / 255
    np.testing.assert_allclose(prepared(path, pixels()), plain, atol=1e-6)
    # As in transformers, the model's type names the processor, which then normalises.
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    np.testing.assert_allclose(prepared(None, tmp_path), plain * 2 - 1, atol=1e-6)


def test_pixel_mask_and_other_inputs(score_alone):
    signature = "(float[N,3,H,W] pixel_values, int64[N,H,W] pixel_mask, float[N] k) => (float[N] y)"
    body = """n = ReduceSum<keepdims=0>(pixel_mask, axes) f = Cast<to=1>(n) kf = Mul(f, k)
        top = ReduceMax<axes=[1,2,3], keepdims=0>(pixel_values) y = Add(kf, top)"""
    files = [encoded(np.full(size, 7, np.uint8)) for size in [(2, 3), (4, 5)]]
    columns = {"file": (BINARY, files), "k": (FLOAT, [1.0, 10.0])}
    proto = models.model(signature, body, axes=[1, 2])
    assert score_alone(proto, columns, inputCol="file", imageConfig=UNCHANGED) == {"y": [13, 207]}


@pytest.mark.parametrize(
    ("config", "model", "message"),
    [
        ({"mean": MEAN}, pixels(), "no setting 'mean'"),
        ({"image_mean": MEAN}, pixels(), "needs image_mean and image_std"),
        ({"image_mean": [1, 2], "image_std": 1}, pixels(), "each of 3 channel"),
        ({"image_mean": 0, "image_std": 0}, pixels(), "not a positive number"),
        ({"size": 256, "crop_size": 224}, pixels(), "ambiguous"),
        ({"size": {"longest_edge": 9}}, pixels(), "a height and a width"),
        ({"size": 2.5}, pixels(), "whole number"),
        ({"size": 4, "resample": "best"}, pixels(), "resample must be"),
        ({"size": 4}, pixels("[N,3,5,5]"), r"shape \[3,4,4\], but the input"),
        ({"size": {"shortest_edge": 5}}, pixels("[N,3,5,5]"), "crop_size"),
        ({}, pixels("[N,4,5,5]"), "4 channels"),
        ({"do_rescale": True}, pixels(element="uint8"), "cannot hold"),
        ({"image_processor_type": "DonutImageProcessor"}, pixels(), "Donut.* not supported"),
    ],
)
def test_config_that_cannot_be_followed(prepared, config, model, message):
    with pytest.raises(ParamError, match=message):
        prepared(config, model)


@pytest.mark.parametrize("size", [(300, 450), (333, 500), (480, 361)])
@pytest.mark.torch
def test_advice_gives_torchvisions_values(prepared, size):
    weights = pytest.importorskip("torchvision").models.ResNet18_Weights.DEFAULT
    with pytest.raises(SchemaError) as refusal:
        prepared(None)
    advised = ast.literal_eval(re.search(r"\{.*\}", str(refusal.value))[0])
    expected = weights.transforms()(Image.fromarray(noise(*size)))
    np.testing.assert_allclose(prepared(advised, picture=noise(*size)), expected, atol=1e-5)


def test_steps_are_never_guessed(prepared):
    with pytest.raises(SchemaError, match="Set imageConfig"):
        prepared(None)
    with pytest.raises(SchemaError, match="four axes"):
        prepared({}, models.scale())
    with pytest.raises(ParamError, match="imageConfig must be"):
        OnnxTransformer(imageConfig=224)


PROCESSORS = [
    *("Beit", "Bit", "Blip", "ChineseCLIP", "CLIP", "ConvNext", "DeiT", "Detr"),
    *("MobileNetV1", "MobileNetV2", "MobileViT", "Pvt", "Segformer", "Siglip", "ViT"),
    *("ConditionalDetr", "DeformableDetr", "RTDetr", "Yolos"),
]
#: RT-DETR's processor takes no single number.
SIZES = dict.fromkeys(PROCESSORS, 21) | {"RTDetr": {"height": 21, "width": 25}}
SAVED = [
    *((name, {}) for name in PROCESSORS),
    *((name, {"size": SIZES[name], "crop_size": 30}) for name in PROCESSORS),
    ("ConvNext", {"size": 22, "crop_pct": 0.9}),
    ("Detr", {"size": {"shortest_edge": 20, "longest_edge": 27}}),
    ("Detr", {"size": 20, "max_size": 27}),
    ("Yolos", {"size": {"shortest_edge": 50, "longest_edge": 140}}),
    ("CLIP", {"size": {"height": 9, "width": 14}, "do_center_crop": False, "do_normalize": False}),
]


SETTINGS = [
    {"do_resize": False},
    {"do_center_crop": True, "crop_size": {"height": 10, "width": 7}},
    {"do_center_crop": False},
    {"do_pad": True},
    {"do_pad": True, "pad_size": {"height": 90, "width": 90}},
    {"do_flip_channel_order": True},
    {"do_normalize": True, "image_mean": MEAN, "image_std": STD},
    {"do_rescale": False},
    {"use_square_size": True},
    {"rescale_factor": 0.5, "resample": 0},
    {"size": 18, "default_to_square": False},
    {"size": 18, "default_to_square": True},
    {"size": 18, "max_size": 25},
    {"size": [12, 17]},
    {"size": {"shortest_edge": 18, "longest_edge": 25}},
    {"size": {"max_height": 18, "max_width": 25}},
    {"size": {"shortest_edge": 18}, "crop_pct": 0.6},
]


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.torch
def test_each_setting_is_followed_or_refused(score_alone, name):
    kind = getattr(pytest.importorskip("transformers"), f"{name}ImageProcessorPil")
    picture, differing, equal = noise(37, 50), [], 0
    for setting in SETTINGS:
        config = {
            "size": SIZES[name],
            "crop_size": 16,
            "image_processor_type": f"{name}ImageProcessor",
        } | setting
        try:
            expected = kind.from_dict(config)(Image.fromarray(picture))["pixel_values"][0]
            (got,) = score_alone(
                pixels("[N,3,H,W]"), {"x": (BINARY, [encoded(picture)])}, imageConfig=config
            )["y"]
        except (
            ParamError,
            AttributeError,
            TypeError,
            ValueError,
        ):  # We refuse it, or transformers does.
            continue
        if np.shape(got) == np.shape(expected) and np.allclose(got, expected, atol=1e-3):
            equal += 1
        else:
            differing.append(setting)
    assert differing == []
    assert equal > len(SETTINGS) / 2


def test_settings_inside_the_config_of_a_whole_processor(prepared, tmp_path):
    """As transformers 5 saves CLIP. They stand before those of a file of their own."""
    onnx.save(pixels("[N,4,4,3]"), tmp_path / "model.onnx")
    path = tmp_path / "processor_config.json"
    path.write_text(
        json.dumps({"image_processor": {"size": 4}, "processor_class": "CLIPProcessor"})
    )
    for _ in range(2):
        for config, model in [(None, tmp_path), (tmp_path, pixels()), (path, pixels())]:
            np.testing.assert_allclose(prepared(config, model), resized(4, 4) / 255, atol=1e-6)
        (tmp_path / "preprocessor_config.json").write_text('{"size": 2}')


def test_pictures_that_fit_without_a_resize(score_alone):
    files = {"x": (BINARY, [encoded(PICTURE), encoded(noise(12, 8))])}
    results = score_alone(
        pixels("[N,8,12,3]"), files, imageConfig=UNCHANGED | {"do_resize": False}, errorCol="why"
    )
    assert results["y"] == [PICTURE.tolist(), None]
    assert "[12,8,3]" in results["why"][1]


def test_every_processor_is_compared():
    assert {name.lower() for name in PROCESSORS} == set(DEFAULTS)


@pytest.mark.parametrize(("name", "config"), SAVED)
@pytest.mark.torch
def test_equals_transformers(score_alone, name, config):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_dict(config)
    pictures = [noise(37, 50), noise(61, 19)]
    files = {"x": (BINARY, list(map(encoded, pictures)))}
    written = config | {"image_processor_type": f"{name}ImageProcessor"}
    for saved in (written, json.loads(processor.to_json_string())):
        results = score_alone(pixels("[N,3,H,W]"), files, imageConfig=saved, outputFormat="flat")
        for picture, got in zip(pictures, results["y"], strict=True):
            expected = processor(Image.fromarray(picture))["pixel_values"][0]
            np.testing.assert_allclose(got, np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"input_size": [3, 10, 10], "crop_pct": 0.8, "interpolation": "bilinear"},
        {"input_size": [3, 12, 12], "crop_pct": 0.9, "mean": MEAN, "std": STD},
        {"input_size": [3, 12, 9], "crop_pct": 0.75, "crop_mode": "squash"},
    ],
)
@pytest.mark.torch
def test_timms_settings_beside_an_onnx_file(prepared, settings, tmp_path):
    timm = pytest.importorskip("timm")
    onnx.save(pixels("[N,3,H,W]"), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    for width in range(14, 28):
        picture = noise(20, width)
        expected = prepare(Image.fromarray(picture))
        np.testing.assert_allclose(prepared(None, tmp_path, picture), expected, atol=1e-5)
