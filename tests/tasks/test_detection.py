from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from sparkml_infer import ModelError, OnnxObjectDetector, ParamError, SchemaError
from tests.support import models, references, tiny
from tests.support.pictures import encoded, noise, save_detector
from tests.support.tables import BINARY, FLOAT, array

LABELS = ["cat", "dog"]
LOGITS = np.log([[0.6, 0.3, 0.1], [0.1, 0.1, 0.8], [0.05, 0.9, 0.05]])
BOXES = [[0.5, 0.5, 0.5, 0.25], [0.5, 0.5, 1, 1], [0.125, 0.75, 0.25, 0.5]]


@pytest.fixture
def detector(tmp_path):
    return save_detector(tmp_path, LOGITS, BOXES, LABELS)


def test_boxes_are_in_pixels_of_the_upright_picture(score, detector):
    turned = Image.Exif()
    turned[0x0112] = 6
    files = [encoded(noise(40, 80)), None, encoded(noise(40, 80), "JPEG", exif=turned), b"no"]
    params = {"inputCol": "file", "handleInvalid": "keep"}
    rows = score(detector, {"file": (BINARY, files)}, OnnxObjectDetector, **params)["detections"]
    assert [row and [(d.label, *d[2:]) for d in row] for row in rows] == [
        [("dog", 0, 20, 20, 40), ("cat", 20, 15, 60, 25)],
        None,
        [("dog", 0, 40, 10, 80), ("cat", 10, 30, 30, 50)],
        None,
    ]
    assert [d.score for d in rows[0]] == pytest.approx([0.9, 0.6])


@pytest.mark.parametrize(("threshold", "count"), [(0, 3), (0.7, 1), (1, 0)])
def test_threshold(detector, threshold, count):
    results = references.scored(
        OnnxObjectDetector, detector, [encoded(noise(9, 9))], threshold=threshold
    )
    assert len(results["detections"][0]) == count


@pytest.mark.parametrize("kind", ["Detr", "Yolos", "ConditionalDetr", "DeformableDetr", "RTDetr"])
@pytest.mark.torch
def test_each_kind_equals_its_processor(kind, tmp_path):
    torch, transformers = tiny.libraries()
    rng, labels = np.random.default_rng(0), list("abcd")
    logits = rng.normal(0, 2, (120, 4 + (kind in ("Detr", "Yolos")))).astype(np.float32)
    boxes = rng.random((120, 4), np.float32)
    save_detector(tmp_path, logits, boxes, labels, f"{kind}ImageProcessor")
    outputs = SimpleNamespace(
        logits=torch.tensor(logits[None]), pred_boxes=torch.tensor(boxes[None])
    )
    processor = getattr(transformers, f"{kind}ImageProcessorPil")()
    (theirs,) = processor.post_process_object_detection(outputs, 0.5, [(300, 500)])
    order = theirs["scores"].argsort(descending=True)
    (own,) = references.scored(OnnxObjectDetector, tmp_path, [encoded(noise(300, 500))])[
        "detections"
    ]
    assert [d.label for d in own] == [labels[n] for n in theirs["labels"][order]]
    assert [list(d[2:]) for d in own] == theirs["boxes"][order].int().tolist()
    np.testing.assert_allclose([d.score for d in own], theirs["scores"][order], atol=1e-6)


def test_other_detectors_and_columns_are_refused(score_alone, detector, tmp_path):
    def refusal(model):
        with pytest.raises(ModelError) as caught:
            references.scored(OnnxObjectDetector, model, [b""])
        return str(caught.value)

    assert "not a supported detector, since its outputs are 'y'" in refusal(models.scale())
    assert "'owlvit'" in refusal(
        save_detector(tmp_path / "a", LOGITS, BOXES, LABELS, "OwlViTImageProcessor")
    )
    assert "gives 4 values" in refusal(save_detector(tmp_path / "b", LOGITS, BOXES, list("abc")))
    with pytest.raises(SchemaError, match="needs a column of images"):
        score_alone(detector, {"pixel_values": (array(FLOAT, 3), [])}, OnnxObjectDetector)
    with pytest.raises(ParamError, match="from 0 to 1"):
        OnnxObjectDetector(threshold=50)
