"""Exports of real models give what transformers does."""

import inspect
import io

import numpy as np
import pytest
from PIL import Image

from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxRegressor, OnnxTransformer
from tests.support import pretrained
from tests.support.tables import BINARY, STRING, score_with_spark

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.hub, pytest.mark.slow]

LONG = " ".join(pretrained.paragraphs()[:60])
TEXTS = ["A fine, moving film.", "Dull and far too long.", "", "  ", "日本語の文 🙂", LONG]


def exported(kind, name, folder):
    module = getattr(transformers, f"AutoModel{kind}").from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    example = tokenizer(["one two three", "four"], padding=True, return_tensors="pt")
    taken = inspect.signature(module.forward).parameters
    example = {name: tensor for name, tensor in example.items() if name in taken}
    pretrained.export(module, tokenizer, example, folder)

    @torch.no_grad()
    def reference(*row):
        batch = tokenizer(*([text] for text in row), truncation=True, return_tensors="pt")
        return module(**batch)[0][0].numpy()

    return reference


def test_sentiment(spark, tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    reference = exported("ForSequenceClassification", name, tmp_path)
    stage = OnnxClassifier(model=tmp_path, inputCol="text")
    results = score_with_spark(spark, stage, {"text": (STRING, TEXTS)})
    np.testing.assert_allclose(results["rawPrediction"], list(map(reference, TEXTS)), atol=1e-4)
    assert results["predictedLabel"][:2] == ["POSITIVE", "NEGATIVE"]


def test_cross_encoder(spark, tmp_path):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    reference = exported("ForSequenceClassification", name, tmp_path)
    queries = ["Is the film good?"] * len(TEXTS) + [LONG + " more", LONG, ""]
    passages = [*TEXTS, LONG, "A short one.", "A short one."]
    stage = OnnxRegressor(model=tmp_path, inputCols=["query", "passage"])
    columns = {"query": (STRING, queries), "passage": (STRING, passages)}
    expected = np.ravel(list(map(reference, queries, passages)))
    np.testing.assert_allclose(
        score_with_spark(spark, stage, columns)["prediction"], expected, atol=1e-4
    )


def test_hidden_states_of_roberta(score_alone, tmp_path):
    """Its tokenizer works on bytes, pads with 1, and two of its positions cannot be used."""
    reference = exported("", "FacebookAI/roberta-base", tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    columns = {"text": (STRING, TEXTS)}
    results = score_alone(tmp_path, columns, OnnxTransformer, inputCol="text", outputCol="hidden")
    for text, hidden in zip(TEXTS, results["hidden"], strict=True):
        np.testing.assert_allclose(hidden, reference(text), atol=1e-3)


def test_resnet_on_photos(spark, tmp_path):
    module, processor = pretrained.export_resnet(tmp_path)
    photos = pretrained.photos()
    batch = processor([Image.open(io.BytesIO(photo)) for photo in photos], return_tensors="pt")
    with torch.no_grad():
        logits, features = module(**batch).logits, module.resnet(**batch).pooler_output.flatten(1)

    columns = {"content": (BINARY, photos)}
    results = score_with_spark(spark, OnnxClassifier(model=tmp_path, inputCol="content"), columns)
    np.testing.assert_allclose(results["rawPrediction"], logits, atol=1e-3)
    assert results["predictedLabel"] == [
        module.config.id2label[n] for n in logits.argmax(1).tolist()
    ]

    stage = OnnxEmbedder(model=tmp_path, inputCol="content", modelOutput="view", normalize=False)
    np.testing.assert_allclose(
        score_with_spark(spark, stage, columns)["embedding"], features, atol=1e-3
    )
