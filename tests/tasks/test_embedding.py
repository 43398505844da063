import logging
import shutil

import numpy as np
import pytest

from sparkml_infer import ModelError, OnnxEmbedder, ParamError
from tests.support import models, texts
from tests.support.pictures import UNCHANGED, encoded, noise
from tests.support.tables import (
    BINARY,
    FLOAT,
    LONG,
    STRING,
    array,
    plan_of,
    schema_of,
    score_with_spark,
)
from tests.support.texts import TABLE, ids_of

ROWS = ["a b c d e", "", "f", "g h"]
COLUMN = {"text": (STRING, ROWS)}
POOL = {"mean": lambda h: h.mean(axis=0), "max": lambda h: h.max(axis=0), "cls": lambda h: h[0]}


def unit(vector):
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def expected(mode):
    return [POOL[mode](TABLE[ids_of(row)]) for row in ROWS]


def assert_close(got, wanted):
    for row, wanted_row in zip(got, wanted, strict=True):
        np.testing.assert_allclose(row, wanted_row, rtol=1e-5, atol=1e-6)


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


@pytest.fixture
def embed(score_alone, tmp_path):
    def embed(proto=None, configs=None, **params):
        folder = texts.save(tmp_path, proto or texts.encoder(), configs)
        return score_alone(folder, COLUMN, OnnxEmbedder, inputCol="text", **params)["embedding"]

    return embed


SENTENCE_TEXT = "sentence_bert_config.json"


def sentence_model(pooling, *more, folder="1_Pooling"):
    steps = [("Transformer", ""), ("Pooling", folder), *((name, f"2_{name}") for name in more)]
    modules = [{"type": f"sentence_transformers.models.{t}", "path": path} for t, path in steps]
    return {"modules.json": modules, f"{folder}/config.json": pooling, SENTENCE_TEXT: {}}


def test_one_line(score, tmp_path):
    columns = {"text": (STRING, [*ROWS, None])}
    results = score(texts.save(tmp_path, texts.encoder()), columns, OnnxEmbedder, inputCol="text")
    assert list(results) == ["embedding"]
    assert results["embedding"].pop() is None
    assert_close(results["embedding"], expected("mean"))


@pytest.mark.parametrize("mode", POOL)
@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(("shape", "mask"), [("[N,L]", True), ("[N,L]", False), ("[2,9]", False)])
def test_padding_is_left_out(embed, device, mode, opset, shape, mask):
    proto = texts.encoder(shape, mask=mask, opset=opset)
    assert_close(embed(proto, pooling=mode, device=device), expected(mode))


def test_only_the_embedding_leaves_the_graph(tmp_path):
    stage = OnnxEmbedder(model=texts.save(tmp_path, texts.encoder()), inputCol="text")
    assert [output.shape for output in plan_of(stage, schema_of(COLUMN)).engine.bundle.outputs] == [
        (None, 3)
    ]


def test_no_pooling_no_normalising_and_further_outputs(embed, score_alone, tmp_path):
    hidden = [TABLE[ids_of(row)] for row in ROWS]
    assert_close(embed(pooling="none", normalize=True), map(unit, hidden))
    assert_close(embed(normalize=True), map(unit, expected("mean")))
    params = {"inputCol": "text", "outputCol": "e", "outputs": {"OUTPUT_0": "tokens"}}
    results = score_alone(tmp_path, COLUMN, OnnxEmbedder, **params)
    assert_close(results["e"], expected("mean"))
    assert_close(results["tokens"], hidden)


def test_vector_column_knows_its_size(spark, tmp_path):
    folder = texts.save(tmp_path, texts.encoder())
    stage = OnnxEmbedder(model=folder, inputCol="text", outputFormat="vector")
    assert_close(score_with_spark(spark, stage, COLUMN)["embedding"], expected("mean"))
    field = stage.transform(spark.sql("select 'a' text")).schema["embedding"]
    assert field.metadata == {"ml_attr": {"num_attrs": 3}}


@pytest.mark.parametrize(
    ("configs", "mode"),
    [
        (
            sentence_model({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
            "cls",
        ),
        (sentence_model({"pooling_mode": "max"}, folder="pool"), "max"),
        ({"1_Pooling/config.json": {"pooling_mode_mean_tokens": True}, SENTENCE_TEXT: {}}, "mean"),
    ],
)
def test_pooling_from_the_config(embed, caplog, configs, mode):
    assert_close(embed(configs=configs), expected(mode))
    assert_close(embed(configs=configs, pooling="mean"), expected("mean"))
    assert warnings(caplog) == []


def test_embedding_is_normalised_where_the_model_does_that(embed):
    configs = sentence_model({"pooling_mode": "max"}, "Normalize")
    assert_close(embed(configs=configs), map(unit, expected("max")))
    assert_close(embed(configs=configs, normalize=False), expected("max"))
    assert_close(embed(configs=configs, pooling="none"), [TABLE[ids_of(row)] for row in ROWS])


def test_model_that_generates_text_is_not_pooled_by_the_mean(embed):
    with pytest.raises(ModelError, match="last token"):
        embed(configs={"config.json": {"architectures": ["Qwen3ForCausalLM"]}})


def test_prompt_by_its_name(embed):
    configs = {"config_sentence_transformers.json": {"prompts": {"query": "q "}}}
    assert embed(configs=configs, promptName="query") == embed(prompt="q ") != embed()
    with pytest.raises(ParamError, match="the model's prompts are 'query'"):
        embed(promptName="passage")
    with pytest.raises(ParamError, match="Only one of 'prompt', 'promptName'"):
        embed(promptName="query", prompt="")


MEAN = {"pooling_mode_mean_tokens": True}
SETTINGS = "config_sentence_transformers.json"


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        (sentence_model(MEAN, "Dense"), "'Dense' outside its graph"),
        (sentence_model(MEAN) | {SETTINGS: {"truncate_dim": 2}}, "truncate_dim"),
        (sentence_model({"pooling_mode_lasttoken": True}), "lasttoken"),
        (sentence_model({"pooling_mode": "weightedmean"}), "weightedmean"),
        (sentence_model(MEAN | {"pooling_mode_cls_token": True}), "'mean', 'cls'"),
        ({"modules.json": sentence_model(MEAN)["modules.json"]}, "config is missing"),
        (
            sentence_model(MEAN | {"include_prompt": False})
            | {SETTINGS: {"prompts": {"q": "q "}, "default_prompt_name": "q"}},
            "without the prompt",
        ),
    ],
)
def test_case_33_step_outside_the_graph(embed, configs, message):
    with pytest.raises(ModelError, match=message):
        embed(configs=configs)


def whole_model():
    body = """token_embeddings = Gather(table, input_ids)
        first = Gather<axis=1>(token_embeddings, zero) sentence_embedding = Neg(first)"""
    outputs = "float[N,L,3] token_embeddings, float[N,3] sentence_embedding"
    return texts.text_model(outputs, body, table=TABLE, zero=0)


def test_export_that_holds_every_step(embed, caplog):
    configs = sentence_model({"pooling_mode": "lasttoken"}, "Dense")
    assert_close(embed(whole_model(), configs), [-row for row in expected("cls")])
    assert warnings(caplog) == []
    with pytest.raises(ModelError, match="Dense"):
        embed(whole_model(), configs, pooling="mean")


@pytest.mark.parametrize("width", [2, 3, 9])
def test_truncate_dim_cuts_a_finished_embedding(embed, width):
    got = embed(whole_model(), {SETTINGS: {"truncate_dim": width}})
    assert_close(got, [-row[:width] for row in expected("cls")])


@pytest.mark.parametrize(
    "configs",
    [
        {"chat_template.jinja": "{{ messages }}"},
        {"tokenizer_config.json": {"chat_template": "{{ messages }}"}},
    ],
)
def test_chat_template_is_refused_where_the_library_applies_it(embed, configs):
    with pytest.raises(ModelError, match="chat template"):
        embed(configs=configs)
    assert_close(embed(configs=configs | sentence_model(MEAN)), expected("mean"))
    stated = {SENTENCE_TEXT: {"modality_config": {"text": {}, "message": {}}}}
    with pytest.raises(ModelError, match="chat template"):
        embed(configs=configs | sentence_model(MEAN) | stated)


def test_pooling_needs_tokens(embed):
    assert_close(embed(whole_model(), pooling="max"), expected("max"))
    with pytest.raises(ParamError, match="needs a tensor with an axis of tokens"):
        embed(whole_model(), pooling="max", modelOutput="sentence_embedding")


@pytest.mark.parametrize("mask", [True, False])
def test_ids_that_the_user_made_and_asks_to_pad(score_alone, mask):
    ids = list(map(ids_of, ROWS))
    columns = {"input_ids": ids, "attention_mask": [[1] * len(row) for row in ids]}
    columns = {name: (array(LONG), rows) for name, rows in columns.items()}
    results = score_alone(texts.encoder(mask=mask), columns, OnnxEmbedder, padValue=1)
    assert_close(results["embedding"], expected("mean"))


def test_zero_vector_stays_zero_and_halves_are_widened(score_alone):
    columns = {"x": (array(LONG), [[0, 0], [3000, 4000]])}
    results = score_alone(
        models.identity("float16", "[N,2]"), columns, OnnxEmbedder, normalize=True
    )
    assert_close(results["embedding"], [[0, 0], [0.6, 0.8]])


def image_classifier():
    body = """maps = Relu(x) last = Transpose<perm=[0,2,3,1]>(maps) pooled = GlobalAveragePool(maps)
        features = Flatten(pooled) logits = MatMul(features, weights)"""
    weights = np.ones((3, 2), np.float32)
    return models.model("(float[N,3,4,4] x) => (float[N,2] logits)", body, weights=weights)


@pytest.mark.parametrize(
    ("tensor", "pooling", "reduce"),
    [
        ("features", None, np.mean),
        ("pooled", None, np.mean),
        ("pooled", "none", np.mean),
        ("maps", None, np.mean),
        ("last", "max", np.max),
    ],
)
def test_images_from_an_inner_tensor(score_alone, device, tensor, pooling, reduce):
    pictures = [noise(4, 4, seed=seed) for seed in range(3)]
    params = {"imageConfig": UNCHANGED, "modelOutput": tensor, "pooling": pooling, "device": device}
    files = {"x": (BINARY, list(map(encoded, pictures)))}
    results = score_alone(image_classifier(), files, OnnxEmbedder, **params)
    assert_close(results["embedding"], [reduce(p / 1.0, axis=(0, 1)) for p in pictures])


def test_class_scores_are_no_embedding(score_alone):
    with pytest.raises(ModelError, match="modelOutput, such as 'features'"):
        score_alone(image_classifier(), {"x": (BINARY, [])}, OnnxEmbedder, imageConfig=UNCHANGED)


@pytest.mark.parametrize("apart", [False, True])
def test_saved_stage_is_whole(spark, tmp_path, apart):
    source = texts.save(
        tmp_path / "source", texts.encoder(), sentence_model({"pooling_mode": "max"})
    )
    tokenizer = (source / "tokenizer.json").rename(source / "other.json") if apart else None
    OnnxEmbedder(model=source, inputCol="text", tokenizer=tokenizer).save(tmp_path / "stage")
    shutil.rmtree(source)
    loaded = OnnxEmbedder.load(tmp_path / "stage")
    assert_close(score_with_spark(spark, loaded, COLUMN)["embedding"], expected("max"))


def test_a_strangers_config_beside_a_model_of_tensors_does_no_harm(score_alone, tmp_path):
    (tmp_path / "model.onnx").write_bytes(models.scale().SerializeToString())
    (tmp_path / "config.json").write_text("not JSON")
    columns = {"x": (array(FLOAT), [[1.0, 2.0]])}
    results = score_alone(tmp_path, columns, OnnxEmbedder, normalize=False)
    assert results == {"embedding": [[2.0, 4.0]]}
