"""Objects of Hugging Face's libraries, and hub models that only their library can run."""

import io
import wave

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxRegressor, OnnxTransformer
from tests.support import tiny
from tests.support.references import scored
from tests.support.tables import BINARY, STRING, score_with_spark

CLASSIFIER = "BertForSequenceClassification"


def probabilities(pipeline):
    results = pipeline(tiny.TEXTS, top_k=None, truncation=True)
    return [[one["score"] for one in sorted(row, key=lambda one: one["label"])] for row in results]


def check_classifier(model, pipeline, **params):
    got = scored(OnnxClassifier, model, tiny.TEXTS, **params)["probability"]
    np.testing.assert_allclose(got, probabilities(pipeline), atol=1e-4)


@pytest.fixture
def pipeline(tmp_path):
    tiny.save_text_model(tmp_path / "bert", CLASSIFIER, num_labels=3)
    return transformers.pipeline("text-classification", str(tmp_path / "bert"))


def test_pipeline_and_its_model_with_the_weights_in_memory(pipeline):
    pipeline.model.classifier.bias.data += torch.tensor([1.0, 0, -1])
    check_classifier(pipeline, pipeline)
    check_classifier(pipeline.model, pipeline)
    check_classifier(pipeline, pipeline, engine="library")


def test_peft_model_keeps_its_adapter(pipeline):
    import peft

    config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False, lora_alpha=64)
    before = probabilities(pipeline)
    adapted = peft.get_peft_model(pipeline.model, config).eval()
    assert not np.allclose(probabilities(pipeline), before, atol=1e-3)
    check_classifier(adapted, pipeline)
    assert any("lora" in name for name in adapted.state_dict())


def test_sentence_transformer_with_changed_settings(tmp_path):
    folder = tiny.save_sentence_model(tmp_path, modules.Pooling(16, "cls"), modules.Normalize())
    model = sentence_transformers.SentenceTransformer(str(folder), truncate_dim=8)
    model.max_seq_length = 9
    got = scored(OnnxEmbedder, model, tiny.TEXTS)["embedding"]
    np.testing.assert_allclose(got, model.encode(tiny.TEXTS), atol=1e-4)


def test_cross_encoder(tmp_path, score_alone):
    tiny.save_text_model(tmp_path, CLASSIFIER, num_labels=1)
    model = sentence_transformers.CrossEncoder(str(tmp_path))
    columns = {"a": (STRING, tiny.TEXTS), "b": (STRING, tiny.TEXTS[::-1])}
    got = score_alone(model, columns, OnnxRegressor, inputCols=["a", "b"])["prediction"]
    expected = model.predict(list(zip(tiny.TEXTS, tiny.TEXTS[::-1], strict=True)))
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_static_embeddings(tmp_path):
    step = modules.StaticEmbedding(tiny.word_pieces(), embedding_dim=8)
    model = sentence_transformers.SentenceTransformer(modules=[step])
    model.save(str(tmp_path), create_model_card=False)
    for source in (model, tmp_path):
        got = scored(OnnxEmbedder, source, tiny.TEXTS)["embedding"]
        np.testing.assert_allclose(got, model.encode(tiny.TEXTS), atol=1e-5)


def test_longformer_runs_on_the_workers(spark, tmp_path):
    kind = "LongformerForSequenceClassification"
    tiny.save_text_model(tmp_path, kind, tiny.trained("RobertaTokenizer"), attention_window=4)
    stage = OnnxClassifier(model=tmp_path, inputCol="x")
    got = score_with_spark(spark, stage, {"x": (STRING, [*tiny.TEXTS, None])})["probability"]
    expected = probabilities(transformers.pipeline("text-classification", str(tmp_path)))
    np.testing.assert_allclose(got[:-1], expected, atol=1e-4)
    assert got[-1] is None


def test_any_other_pipeline_gives_typed_columns(spark, tmp_path):
    tiny.save_text_model(tmp_path, "BertForMaskedLM")
    pipeline = transformers.pipeline("fill-mask", str(tmp_path), top_k=2)
    texts = ["a [MASK] b", "no mask", None, "the [MASK]"]
    stage = OnnxTransformer(model=pipeline, inputCol="x", outputCol="y", errorCol="error")
    got = score_with_spark(spark, stage, {"x": (STRING, texts)})
    for row in (0, 3):
        expected = pipeline(texts[row])
        assert [one.token for one in got["y"][row]] == [one["token"] for one in expected]
        assert got["y"][row][0].score == pytest.approx(expected[0]["score"])
    assert got["y"][1:3] == [None, None]
    assert "mask" in got["error"][1]


@pytest.mark.filterwarnings("ignore")
def test_mlflow_flavours(pipeline, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    mlflow.transformers.save_model(pipeline, tmp_path / "logged", pip_requirements=[])
    check_classifier(tmp_path / "logged", pipeline)
    folder = tiny.save_sentence_model(tmp_path, modules.Pooling(16))
    model = sentence_transformers.SentenceTransformer(str(folder))
    mlflow.sentence_transformers.save_model(model, tmp_path / "sentences", pip_requirements=[])
    got = scored(OnnxEmbedder, tmp_path / "sentences", tiny.TEXTS)["embedding"]
    np.testing.assert_allclose(got, model.encode(tiny.TEXTS), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_speech_recognition(spark):
    pipeline = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    samples = (np.sin(np.arange(16_000) / 9) * 9000).astype("<i2")
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    stage = OnnxTransformer(model=pipeline, inputCol="content")
    got = score_with_spark(spark, stage, {"content": (BINARY, [content.getvalue(), None])})
    assert got == {"text": [pipeline(samples.astype(np.float32) / 32768)["text"], None]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_text_generation(spark):
    settings = {"max_new_tokens": 8, "do_sample": False}
    pipeline = transformers.pipeline("text-generation", "distilbert/distilgpt2", **settings)
    texts = ["The parcel", "Spark is a"]
    stage = OnnxTransformer(model=pipeline, inputCol="x")
    got = score_with_spark(spark, stage, {"x": (STRING, texts)})
    assert got == {"generated_text": [pipeline(text)[0]["generated_text"] for text in texts]}
