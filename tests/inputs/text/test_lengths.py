"""How long rows may be, and how they are batched and padded."""

import threading

import numpy as np
import pytest

from sparkml_infer import LoadedModel, ModelError, OnnxTransformer
from sparkml_infer.inputs.text.encoder import TextEncoder
from tests.support import texts
from tests.support.tables import STRING
from tests.support.texts import PAD, TABLE, ids_of, text_model

ROWS = ["a b c d e", "", "f", "g h"]
LONG = "a " * 3000


@pytest.fixture
def run(score_alone, tmp_path):
    def run(proto, rows, configs=None, **params):
        folder = texts.save(tmp_path, proto, configs)
        return score_alone(folder, {"text": (STRING, rows)}, inputCol="text", **params)

    return run


def own(length):
    return {"tokenizer_config.json": {"model_max_length": length}}


def positions(count, **more):
    return {"config.json": {"max_position_embeddings": count, **more}}


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({}, 512),
        (own(20), 20),
        (own(20) | {"sentence_bert_config.json": {"max_seq_length": 10}}, 10),
        (own(10**30) | positions(30), 30),
        (own(1e30) | positions(2500), 2500),
        (own(40) | positions(30), 30),
        (positions(514, model_type="xlm-roberta", pad_token_id=1), 512),
        ({"config.json": {"n_positions": 17}}, 17),
        ({"config.json": {"text_config": {"max_position_embeddings": 77}}}, 77),
    ],
)
def test_default_length(run, configs, expected):
    assert run(texts.masked_sum(), [LONG], configs)["logits"][0][1] == expected


def test_length_never_passes_the_positions(run, caplog):
    configs = own(10) | positions(30)
    assert run(texts.masked_sum(), [LONG], configs, maxLength=20)["logits"][0][1] == 20
    assert "lowered" not in caplog.text
    assert run(texts.masked_sum(), [LONG], configs, maxLength=99)["logits"][0][1] == 30
    assert "maxLength=99 is lowered to 30" in caplog.text


def test_positions_that_no_config_states_are_found_by_trying(run):
    body = "ones = Sign(input_ids) places = CumSum(ones, one) y = Gather(table, places)"
    proto = text_model("float[N,L] y", body, one=1, table=[1.0] * 38)
    assert len(run(proto, [LONG])["y"][0]) == 37


def batch_shape():
    """Tells each row how many rows ran with it, in a way that padding does not change."""
    body = """rows = Shape<end=1>(input_ids) y = Expand(rows, rows)
        count = ReduceSum<keepdims=0>(attention_mask, axes)"""
    return text_model("int64[N] y, int64[N] count", body, axes=[1])


def test_rows_are_sorted_into_batches_of_256_tokens_and_put_back(run):
    lengths = [120, 10, 128, 14, 300] + [16] * 14
    results = run(
        batch_shape(), ["a " * (length - 2) + " " * row for row, length in enumerate(lengths)]
    )
    assert results["count"] == lengths
    assert results["y"] == [2, 16, 2, 16, 1] + [16] * 14


def test_batch_size_overrides_the_budget(run):
    assert run(batch_shape(), [LONG + " " * row for row in range(5)], batchSize=3)["y"] == [
        3,
        3,
        3,
        2,
        2,
    ]


@pytest.mark.parametrize("shape", ["[N,L]", "[N,8]", "[1,8]", "[3,L]"])
@pytest.mark.parametrize("mask", [True, False])
def test_per_token_output_is_cut_to_each_row(score, tmp_path, shape, mask):
    folder = texts.save(tmp_path, texts.encoder(shape, mask=mask))
    results = score(folder, {"text": (STRING, ROWS)}, inputCol="text")
    assert results["last_hidden_state"] == [TABLE[ids_of(row)].tolist() for row in ROWS]


@pytest.mark.parametrize("mask", [True, False])
def test_model_that_counts_padding_gets_none(run, mask):
    body = "y = ReduceSum<keepdims=0>(input_ids, axes)"
    if mask:
        body = f"{body} z = ReduceMax<axes=[1], keepdims=0>(attention_mask)"
    proto = text_model("int64[N] y" + ", int64[N] z" * mask, body, mask=mask, axes=[1])
    assert run(proto, ROWS)["y"] == [sum(ids_of(row)) for row in ROWS]


def test_fixed_length_truncates_and_pads_with_the_tokenizers_id(run):
    proto = text_model(
        "int64[N] y", "y = ReduceSum<keepdims=0>(input_ids, axes)", "[N,5]", axes=[1]
    )
    expected = [sum(ids_of("a b c")), sum(ids_of("")) + 3 * PAD]
    assert run(proto, ROWS[:2], own(512))["y"] == expected
    named = {"tokenizer_config.json": {"pad_token": {"content": "z"}}}
    assert run(proto, [""], named)["y"] == [sum(ids_of("z z z"))]


def test_fixed_length_cuts_a_list_by_token_but_no_embedding_of_that_size(run):
    body = """by_token = Cast<to=1>(input_ids) kept = Mul(input_ids, attention_mask)
        floats = Cast<to=1>(kept) pooled = MatMul(floats, ones)"""
    outputs = "float[N,8] by_token, float[N,8] pooled"
    results = run(text_model(outputs, body, "[N,8]", ones=np.ones((8, 8), np.float32)), ROWS)
    assert results["by_token"] == list(map(ids_of, ROWS))
    assert results["pooled"] == [[sum(ids_of(row))] * 8 for row in ROWS]


def test_model_that_was_trained_on_full_rows_gets_them(run):
    proto = text_model("int64[N] y", "y = ReduceSum<keepdims=0>(input_ids, axes)", axes=[1])
    results = run(proto, ["a"], positions(6, model_type="siglip_text_model"))
    assert results["y"] == [sum(ids_of("a")) + 3 * PAD]


def test_fixed_length_with_padding_on_the_left_is_refused(run):
    with pytest.raises(ModelError, match="pads on the left"):
        run(texts.encoder("[N,8]"), ROWS, {"tokenizer_config.json": {"padding_side": "left"}})


@pytest.mark.parametrize("threads", [1, 2])
def test_rows_of_many_buckets_keep_their_order(run, threads):
    lengths = np.random.default_rng(0).integers(0, 9, 5000).tolist()
    results = run(texts.masked_sum(), ["a " * n for n in lengths], numThreads=threads)
    assert results["logits"] == [[5 + 4 * n, 2 + n] for n in lengths]


def test_next_bucket_is_tokenised_while_the_model_runs(run, monkeypatch):
    encode, score = TextEncoder.encode, LoadedModel.run
    encoded, waits = threading.Semaphore(0), []

    def encode_and_tell(*arguments):
        encoded.release()
        return encode(*arguments)

    def wait_for_two_buckets(*arguments):
        while len(waits) < 2:
            waits.append(encoded.acquire(timeout=30))
        return score(*arguments)

    run(texts.masked_sum(), [])  # The driver's trials run now, and not under the patch.
    monkeypatch.setattr(TextEncoder, "encode", encode_and_tell)
    monkeypatch.setattr(LoadedModel, "run", wait_for_two_buckets)
    run(texts.masked_sum(), list(map(str, range(3000))))
    assert waits == [True, True]


def test_no_rows_and_only_nulls(run):
    assert run(texts.masked_sum(), []) == {"logits": []}
    assert run(texts.masked_sum(), [None]) == {"logits": [None]}


def test_describe_shows_the_column_and_the_length(tmp_path):
    stage = OnnxTransformer(model=texts.save(tmp_path, texts.masked_sum(), own(20)), inputCol="t")
    lines = [line.split() for line in str(stage.describe()).splitlines()]
    assert ["Text:", "at", "most", "20", "tokens"] in lines
    assert [line[-1] for line in lines if line[:1] == ["input"]] == ["t", "t"]
