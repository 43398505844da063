"""What reaches the model for a text."""

import json
import logging

import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_infer import (
    InvalidRowError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    ParamError,
    SchemaError,
)
from sparkml_infer.inputs.text.encoder import tokenize
from sparkml_infer.inputs.text.tokenizer import Tokenizer
from sparkml_infer.scoring.scorer import Scorer
from tests.support import models, texts
from tests.support.tables import FLOAT, STRING, plan_of, schema_of
from tests.support.texts import CLS, SEP, UNK, ids_of


def column(*values):
    return {"text": (STRING, list(values))}


@pytest.fixture
def echo(tmp_path):
    return texts.save(tmp_path, texts.echo())


def test_text_becomes_the_tensors_that_the_model_asks_for(score, echo):
    rows = ["a b c d e f", "", None, "z", " \t\n", "日 привет 🙂"]
    results = score(echo, column(*rows), inputCol="text")
    ids = [ids_of(rows[0]), [CLS, SEP], None, ids_of("z"), [CLS, SEP], [CLS, 30, UNK, UNK, SEP]]
    assert results["ids"] == ids
    assert results["mask"] == [row and [1] * len(row) for row in ids]
    assert results["types"] == [row and [0] * len(row) for row in ids]
    assert results["positions"] == [row and list(range(len(row))) for row in ids]


def test_pair(score, echo):
    columns = {"q": (STRING, ["a b", "a", "a"]), "d": (STRING, ["c", "", None])}
    results = score(echo, columns, inputCols=["q", "d"])
    assert results["ids"] == [[CLS, 4, 5, SEP, 6, SEP], [CLS, 4, SEP, SEP], None]
    assert results["types"] == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1], None]


@pytest.mark.parametrize("fill", ["b", {"text": "b"}, {"input_ids": "b"}])
def test_fill_is_text(score_alone, echo, fill):
    results = score_alone(echo, column(None), inputCol="text", fillNulls=fill)
    assert results["ids"] == [ids_of("b")]


def test_every_stage_takes_text(score, tmp_path):
    folder = texts.save(
        tmp_path, texts.masked_sum(), {"config.json": {"id2label": {0: "x", 1: "y"}}}
    )
    rows = column("a b", "c")
    assert score(folder, rows, OnnxRegressor, inputCol="text")["prediction"] == [[14, 4], [11, 3]]
    assert score(folder, rows, OnnxClassifier, inputCol="text")["predictedLabel"] == ["x", "x"]


@pytest.mark.parametrize("params", [{"inputCol": "text"}, {"inputs": {"input_ids": "text"}}])
def test_text_beside_numbers(score_alone, tmp_path, params):
    body = "total = ReduceSum<keepdims=0>(input_ids, axes) f = Cast<to=1>(total) y = Mul(f, weight)"
    proto = models.model("(float[N] weight, int64[N,L] input_ids) => (float[N] y)", body, axes=[1])
    columns = {**column("a", "a b", "a"), "weight": (FLOAT, [1.0, 2.0, None])}
    assert score_alone(texts.save(tmp_path, proto), columns, **params) == {"y": [9, 28, None]}


@pytest.mark.parametrize(
    "names",
    [
        {"input_ids": "serving_default_input_word_ids:0", "attention_mask": "input_mask:0"},
        {"input_ids": "input.1"},
    ],
)
def test_other_exporters_names(score_alone, tmp_path, names):
    folder = texts.save(tmp_path, models.renamed(texts.masked_sum(), **names))
    assert score_alone(folder, column("a b", "c"), inputCol="text")["logits"] == [[14, 4], [11, 3]]


def library_truncation(first, second, max_length, side):
    stored = texts.tokenizer_json() | {"padding": None}
    stored["truncation"] |= {"max_length": max_length, "direction": side}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(stored))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    (encoding,) = tokenizer.encode_batch([first if second is None else (first, second)])
    return encoding.ids, encoding.type_ids


words = st.lists(st.sampled_from([*"abcxyz", "aaa", "?"]), max_size=14).map(" ".join)


@settings(deadline=None, derandomize=True, max_examples=300)
@given(words, st.none() | words, st.integers(5, 16), st.sampled_from(["Left", "Right"]))
def test_truncation_equals_the_librarys(tmp_path_factory, first, second, max_length, side):
    tokenizer = Tokenizer(texts.save_tokenizer(tmp_path_factory.getbasetemp()))
    columns = [[first]] if second is None else [[first], [second]]
    template = tokenizer.template(len(columns))
    parts, _ = tokenize(tokenizer, columns, max_length - template.added, side == "Left")
    ids, types, _ = template.join(parts)
    assert (ids.tolist(), types.tolist()) == library_truncation(first, second, max_length, side)


def test_long_text_gives_its_first_tokens_wherever_they_lie(score_alone, echo):
    rows = ["a b " * 500_000, " " * 100_000 + "a b a b", "a" * 1_000_000, "a" * 9000 + " b"]
    results = score_alone(echo, column(*rows), inputCol="text", maxLength=5)
    assert results["ids"] == [ids_of("a b a"), ids_of("a b a"), ids_of("[UNK]"), ids_of("[UNK] b")]


def test_endless_word_is_never_tokenised_whole(score_alone, echo, monkeypatch):
    lengths, encode = [], Tokenizer.encode

    def measured(tokenizer, rows):
        lengths.extend(map(len, rows))
        return encode(tokenizer, rows)

    monkeypatch.setattr(Tokenizer, "encode", measured)
    text = f"b {'a' * 300_000} c{' ' * 100_000}d{'a' * 200_000},e"
    results = score_alone(echo, column(text), inputCol="text", maxLength=16)
    assert results["ids"] == [ids_of("b [UNK] c [UNK] [UNK] e")]
    assert max(lengths) < 20_000


def test_two_long_texts_and_the_longer_gets_the_odd_token(score_alone, echo):
    columns = {"q": (STRING, ["a " * 50_001, "a " * 50_000]), "d": (STRING, ["b " * 50_000] * 2)}
    results = score_alone(echo, columns, inputCols=["q", "d"], maxLength=6)
    assert results["ids"] == [[CLS, 4, 4, SEP, 5, SEP], [CLS, 4, SEP, 5, 5, SEP]]


def test_truncated_rows_are_counted_in_the_log(score_alone, echo, caplog):
    score_alone(echo, column("a b c", "a b c d", None, "a " * 9), inputCol="text", maxLength=5)
    assert [r.message for r in caplog.records if r.levelno == logging.WARNING] == [
        "2 of 4 rows were truncated to maxLength."
    ]


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"tokenizer_config.json": {"truncation_side": "left"}}, "c d"),
        ({"sentence_bert_config.json": {"do_lower_case": True}}, "a b"),
        (
            {
                "config_sentence_transformers.json": {
                    "prompts": {"q": "q "},
                    "default_prompt_name": "q",
                }
            },
            "q [UNK]",
        ),
    ],
)
def test_settings_in_the_configs(score_alone, tmp_path, configs, expected):
    folder = texts.save(tmp_path, texts.echo(), configs)
    results = score_alone(folder, column("A b c d"), inputCol="text", maxLength=4)
    assert results["ids"] == [ids_of(expected)]


def test_text_past_the_limit_is_invalid(score, echo):
    params = {"inputCol": "text", "limits": {"textCharacters": 3}}
    results = score(echo, column("日 日", "a b "), errorCol="why", **params)
    assert results["ids"] == [ids_of("日 日"), None]
    assert "4 characters, which is past limits['textCharacters'] of 3" in results["why"][1]


def test_bytes_that_are_not_utf8_are_invalid(echo):
    plan = plan_of(OnnxTransformer(model=echo, inputCol="text", device="cpu"), schema_of(column()))
    batch = pa.record_batch([pa.array([b"caf\xe9"]).view(pa.string())], ["text"])
    with pytest.raises(InvalidRowError, match="not UTF-8"):
        list(Scorer(plan).score(batch))


def test_text_without_any_token_is_invalid(score_alone, echo):
    texts.save_tokenizer(echo, special=False)
    results = score_alone(echo, column("a", ""), inputCol="text", errorCol="why")
    assert results["ids"] == [[4], None]
    assert "gives no tokens" in results["why"][1]


def test_tokenizer_of_another_model_is_named(score_alone, tmp_path):
    body = "y = Gather(table, input_ids)"
    folder = texts.save(tmp_path, texts.text_model("float[N,L] y", body, table=[1.0] * 10))
    with pytest.raises(InvalidRowError, match=r"tokenizer that gives 29.* table of 10"):
        score_alone(folder, column("z"), inputCol="text")


@pytest.mark.parametrize("given", ["file", "folder", "object", "marked"])
def test_tokenizer_given_apart_is_pinned(score_alone, tmp_path, given):
    path = texts.save_tokenizer(tmp_path)
    in_memory = tokenizers.Tokenizer.from_file(str(path))
    if given == "marked":
        path.write_text(path.read_text(), encoding="utf-8-sig")
    pinned = OnnxTransformer(tokenizer={"folder": tmp_path, "object": in_memory}.get(given, path))
    path.unlink()
    results = score_alone(
        texts.echo(), column("a"), inputCol="text", tokenizer=pinned.getTokenizer()
    )
    assert results["ids"] == [ids_of("a")]


def test_missing_or_damaged_tokenizer(score_alone, tmp_path):
    with pytest.raises(SchemaError, match=r"no tokenizer\.json .* Set tokenizer"):
        score_alone(texts.echo(), column("a"), inputCol="text")
    with pytest.raises(ModelError, match="save_pretrained"):
        OnnxTransformer(tokenizer=tmp_path)
    for content in ("{", '{"model": {"type": "?"}}'):
        (tmp_path / "tokenizer.json").write_text(content)
        with pytest.raises(ModelError, match=r"tokenizer\.json"):
            score_alone(texts.echo(), column("a"), inputCol="text", tokenizer=tmp_path)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"inputCols": ["text"] * 3}, SchemaError, "one text or a pair"),
        ({"inputCol": "text", "maxLength": 2}, ParamError, "no room"),
        ({"inputCol": "text", "fillNulls": 0}, SchemaError, "does not fit"),
        ({"inputs": {"input_ids": "text", "attention_mask": "n"}}, SchemaError, "is made from"),
        ({"inputCol": "text", "limits": {"tokens": 1}}, ParamError, "textCharacters"),
        ({"inputCol": "text", "imageConfig": {}}, ParamError, "no column of images"),
        ({"inputCol": "n", "outputCol": "y", "maxLength": 5}, ParamError, "no string column"),
    ],
)
def test_refused_before_any_row(echo, params, error, message):
    with pytest.raises(error, match=message):
        plan_of(OnnxTransformer(model=echo, **params), schema_of(column() | {"n": (FLOAT, [])}))
