"""torchvision's transforms as an image config, against their own values."""

import numpy as np
import pytest
import torch
from torchvision import models, transforms
from torchvision.transforms import v2

from sparkml_infer import OnnxTransformer, ParamError
from tests.support.pictures import encoded, noise, pixels
from tests.support.references import opened, scored

FILES = [encoded(noise(*size)) for size in [(60, 60), (41, 130), (90, 57), (21, 27), (67, 70)]]
NORMALIZE = transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
TO_TENSOR = transforms.ToTensor()
CASES = {
    "preset": [models.EfficientNet_B0_Weights.DEFAULT.transforms()],
    "detection": [models.detection.SSD300_VGG16_Weights.DEFAULT.transforms()],
    "segmentation": [models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms()],
    "usual": [transforms.Resize(40), transforms.CenterCrop(33), TO_TENSOR, NORMALIZE],
    "squash": [transforms.Resize((20, 30), transforms.InterpolationMode.BICUBIC), TO_TENSOR],
    "crop that pads": [transforms.CenterCrop((28, 30)), TO_TENSOR, NORMALIZE],
    "grey first": [transforms.Grayscale(3), transforms.Resize(30), TO_TENSOR, NORMALIZE],
    "grey last": [transforms.Resize((28, 28)), transforms.Grayscale(), TO_TENSOR],
    "v2": [v2.Resize(32), v2.ToImage(), v2.CenterCrop(30), v2.ToDtype(torch.float32, scale=True)],
    "unscaled": [v2.Resize((9, 9)), v2.PILToTensor(), v2.ToDtype(torch.float32)],
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    steps = CASES[name]
    prepare = transforms.Compose(steps) if len(steps) > 1 else steps[0]
    expected = [prepare(opened(file)).numpy() for file in FILES]
    model = pixels(f"[N,{len(expected[0])},H,W]")
    (got,) = scored(OnnxTransformer, model, FILES, imageConfig=prepare).values()
    for own, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(own, theirs, atol=1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.RandomCrop(8), TO_TENSOR],
        [TO_TENSOR, transforms.Resize(8)],
        [transforms.CenterCrop(9), transforms.Resize(8)],
        [transforms.Resize(8, max_size=9)],
        [lambda picture: picture],
    ],
)
def test_steps_that_would_give_other_values_are_refused(steps):
    with pytest.raises(ParamError, match="transforms for evaluation"):
        OnnxTransformer(imageConfig=transforms.Compose(steps))
