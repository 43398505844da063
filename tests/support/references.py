"""Checks of a stage against the model's own library, for tiny models and real ones alike."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxEntityExtractor, OnnxObjectDetector
from tests.support.tables import BINARY, STRING, score_without_spark

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def name_of(model):
    return str(model).removeprefix("hf://")


def opened(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def scored(kind, model, values, **params):
    column = (STRING if isinstance(values[0], str) else BINARY, values)
    stage = kind(model=model, inputCol="x", device="cpu", **params)
    return score_without_spark(stage, {"x": column})


def check_sentences(model, texts, **params):
    from sentence_transformers import SentenceTransformer

    original = SentenceTransformer(name_of(model), device="cpu")
    got = scored(OnnxEmbedder, model, texts, **params)["embedding"]
    options = {key.replace("Name", "_name"): value for key, value in params.items()}
    np.testing.assert_allclose(got, original.encode(texts, **options), atol=1e-4)


def check_entities(model, texts, overlap, pipeline=None):
    import transformers

    pipeline = pipeline or transformers.pipeline("token-classification", name_of(model))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        expected = [pipeline(t, aggregation_strategy="first", stride=overlap) for t in texts]
    got = scored(OnnxEntityExtractor, model, texts, overlap=overlap)["entities"]
    assert sum(map(len, expected)) > len(texts)
    for text, own, theirs in zip(texts, got, expected, strict=True):
        assert [row[:4] for row in own] == [
            (e["entity_group"], text[e["start"] : e["end"]], e["start"], e["end"]) for e in theirs
        ]
        np.testing.assert_allclose([e.score for e in own], [e["score"] for e in theirs], atol=1e-4)


def check_detections(model, files, threshold):
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name_of(model), backend="pil")
    pipeline = transformers.pipeline("object-detection", name_of(model), image_processor=processor)
    got = scored(OnnxObjectDetector, model, files, threshold=threshold)["detections"]
    assert any(got)
    for file, own in zip(files, got, strict=True):
        theirs = sorted(pipeline(opened(file), threshold=threshold), key=lambda d: -d["score"])
        assert [d.label for d in own] == [d["label"] for d in theirs]
        np.testing.assert_allclose([d.score for d in own], [d["score"] for d in theirs], atol=1e-3)
        boxes = [[d["box"][corner] for corner in CORNERS] for d in theirs]
        np.testing.assert_allclose([d[2:] for d in own], boxes, atol=1)


def check_pooled_pictures(model, files):
    import torch
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name_of(model), backend="pil")
    with torch.no_grad():
        batch = processor(list(map(opened, files)), return_tensors="pt")
        expected = transformers.AutoModel.from_pretrained(name_of(model))(**batch).pooler_output
    got = scored(OnnxEmbedder, model, files, normalize=False)["embedding"]
    np.testing.assert_allclose(got, expected, atol=1e-3)


def check_timm(model, files):
    """Gives the labels."""
    import timm
    import torch

    source = "hf-hub" if str(model).startswith("hf://") else "local-dir"
    original = timm.create_model(f"{source}:{name_of(model)}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    with torch.no_grad():
        batch = torch.stack([prepare(opened(file)) for file in files])
        logits = original(batch)
        features = original.forward_head(original.forward_features(batch), pre_logits=True)
    results = scored(OnnxClassifier, model, files)
    np.testing.assert_allclose(results["rawPrediction"], logits, atol=1e-4)
    embeddings = scored(OnnxEmbedder, model, files, normalize=False)["embedding"]
    np.testing.assert_allclose(embeddings, features, atol=1e-4)
    return results["predictedLabel"]
