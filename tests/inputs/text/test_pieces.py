"""Prompts, the flag for cut texts, and reading a long text in chunks."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkml_infer import InvalidRowError, ModelError, OnnxEmbedder, ParamError, SchemaError
from sparkml_infer.inputs.text import pieces
from sparkml_infer.inputs.text import tokenizer as reading
from tests.support import models, texts, tiny
from tests.support.pretrained import paragraphs
from tests.support.tables import FLOAT, STRING, array, score_without_spark
from tests.support.texts import TABLE, ids_of, needs_offsets

ALPHABET = "a b c d e f g h i j"
POOLED = {"inputCol": "text", "pooling": "mean", "normalize": False}


@pytest.fixture
def encoder(tmp_path):
    return texts.save(tmp_path, texts.encoder())


@pytest.fixture(scope="module", params=["words", "RobertaTokenizer", "XLMRobertaTokenizer"])
def any_tokenizer(request):
    own = tiny.word_pieces() if request.param == "words" else tiny.trained(request.param)
    return own.backend_tokenizer


def test_prompt_and_truncation_flag(score, tmp_path):
    prompts = {"prompts": {"q": "q "}, "default_prompt_name": "q"}
    folder = texts.save(tmp_path, texts.echo(), {"config_sentence_transformers.json": prompts})
    columns = {"text": (STRING, ["a b", None, "a b c"])}
    params = {"inputCol": "text", "outputCol": "ids", "truncatedCol": "cut", "maxLength": 5}
    assert score(folder, columns, prompt="z ", **params) == {
        "ids": [ids_of("z a b"), None, ids_of("z a b")],
        "cut": [False, None, True],
    }
    assert score(folder, columns, prompt="", **params)["ids"][2] == ids_of("a b c")


@pytest.mark.parametrize(
    "params", [{"prompt": "a"}, {"truncatedCol": "cut"}, {"chunksCol": "chunks"}]
)
def test_params_for_text_need_a_text(score_alone, params):
    with pytest.raises((ParamError, SchemaError), match=f"{next(iter(params))} .*string column"):
        score_alone(models.scale(), {"x": (array(FLOAT), [])}, OnnxEmbedder, **params)


def test_a_prompt_that_the_graph_would_pool_is_refused(score_alone, tmp_path):
    pooling = {"1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False}}
    folder, columns = texts.save(tmp_path, texts.encoder(), pooling), {"text": (STRING, ["a"])}
    with pytest.raises(ModelError, match="without the prompt"):
        score_alone(folder, columns, OnnxEmbedder, inputCol="text", prompt="q ")


@needs_offsets
def test_chunks(score, encoder):
    columns = {"text": (STRING, [ALPHABET, None, "", " 🙂 a ", "b" * 99])}
    params = {"chunksCol": "chunks", "maxLength": 7, "overlap": 1, "prompt": "q "}
    more = {"errorCol": "why", "truncatedCol": "cut", "limits": {"textCharacters": 50}}
    results = score(encoder, columns, OnnxEmbedder, **params, **more, **POOLED)
    assert [row and [chunk[:3] for chunk in row] for row in results["chunks"]] == [
        [(0, 7, "a b c d"), (6, 13, "d e f g"), (12, 19, "g h i j")],
        None,
        [(0, 0, "")],
        [(0, 5, " 🙂 a ")],
        None,
    ]
    for chunk in results["chunks"][0]:
        expected = TABLE[ids_of(f"q {chunk.text}")].mean(axis=0)
        np.testing.assert_allclose(chunk.embedding, expected, atol=1e-6)
    assert results["cut"] == [False, None, False, False, None]
    assert [why is None for why in results["why"]] == [True, False, True, True, False]


@needs_offsets
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    values=st.lists(st.text("ab the \n.é\u0301🙂東\u200b", max_size=120), min_size=1, max_size=4),
    length=st.integers(8, 20),
    overlap=st.integers(0, 5),
)
@pytest.mark.torch
def test_chunks_cover_the_text_and_are_embedded_alone(any_tokenizer, values, length, overlap):
    table = np.random.default_rng(0).random((500, 3), np.float32)
    body = "hidden = Gather(table, input_ids)"
    model = texts.text_model("float[N,L,3] hidden", body, table=table)
    params = {"model": model, "tokenizer": any_tokenizer, "maxLength": length, **POOLED}
    stage = OnnxEmbedder(chunksCol="chunks", overlap=overlap, device="cpu", **params)
    rows = score_without_spark(stage, {"text": (STRING, values)})["chunks"]
    for text, chunks in zip(values, rows, strict=True):
        assert (chunks[0].start, chunks[-1].end) == (0, len(text))
        assert all(chunk.text == text[chunk.start : chunk.end] for chunk in chunks)
        for first, second in itertools.pairwise(chunks):
            assert first.start < second.start <= first.end
            assert overlap or second.start == first.end
    chunks = [chunk for row in rows for chunk in row]
    alone = OnnxEmbedder(truncatedCol="cut", device="cpu", **params)
    expected = score_without_spark(alone, {"text": (STRING, [chunk.text for chunk in chunks])})
    assert not any(expected["cut"])
    np.testing.assert_allclose([c.embedding for c in chunks], expected["embedding"], atol=1e-6)


@needs_offsets
@pytest.mark.torch
def test_a_text_that_is_read_in_stretches_has_the_tokens_of_the_whole(
    any_tokenizer, tmp_path, monkeypatch
):
    any_tokenizer.save(str(tmp_path / "tokenizer.json"))
    tokenizer = reading.Tokenizer(tmp_path / "tokenizer.json")
    text = f"{'x' * 900} ".join([*paragraphs()[:9], *tiny.TEXTS, " " * 700])
    whole = tokenizer.with_offsets(text)
    monkeypatch.setattr(reading, "_STRETCH", 301)
    monkeypatch.setattr(reading, "_MARGIN", 120)
    for name, values in vars(tokenizer.with_offsets(text)).items():
        np.testing.assert_array_equal(values, getattr(whole, name))


@needs_offsets
def test_a_piece_that_fails_takes_only_its_own_row(score_alone, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "TOKENS_AT_ONCE", 10)
    without_z = texts.text_model("float[N,L,3] h", "h = Gather(table, input_ids)", table=TABLE[:29])
    columns = {"text": (STRING, [ALPHABET, f"{ALPHABET} z {ALPHABET}", "b"])}
    params = {"chunksCol": "chunks", "maxLength": 5, "overlap": 0, **POOLED}
    folder = texts.save(tmp_path, without_z)
    results = score_alone(folder, columns, OnnxEmbedder, errorCol="why", **params)
    assert [row and len(row) for row in results["chunks"]] == [4, None, 1]
    with pytest.raises(InvalidRowError):
        score_alone(folder, columns, OnnxEmbedder, **params)
    for values in ([None], [], ["z"]):
        alone = score_alone(
            folder, {"text": (STRING, [*values, None])}, OnnxEmbedder, errorCol="why", **params
        )
        assert alone["chunks"] == [None] * (len(values) + 1)


@needs_offsets
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"maxLength": 6, "overlap": 4}, "overlap=4 must be less than the 4 tokens"),
        ({"maxLength": 4, "prompt": "a b "}, "prompt leaves no room"),
        ({"outputCol": "e"}, "Only one of"),
        ({"outputFormat": "vector"}, "are arrays"),
        ({"outputs": {"last_hidden_state": "h"}}, "no single value"),
        ({"chunksCol": None, "overlap": 3}, "chunksCol is not"),
    ],
)
def test_chunk_params_that_cannot_work(score_alone, encoder, params, message):
    with pytest.raises(ParamError, match=message):
        score_alone(
            encoder, {"text": (STRING, [])}, OnnxEmbedder, **{"chunksCol": "c", **POOLED, **params}
        )


@pytest.mark.skipif(not needs_offsets.args[0], reason="needs tokenizers 1.x")
def test_a_tokenizer_without_offsets_is_refused_on_the_driver(score_alone, encoder):
    with pytest.raises(ModelError, match="pip install 'tokenizers<1'"):
        score_alone(encoder, {"text": (STRING, [])}, OnnxEmbedder, chunksCol="c", **POOLED)


PEAK = """
import resource, sys
from sparkml_infer import OnnxEmbedder
from tests.support.tables import STRING, score_without_spark
stage = OnnxEmbedder(model=sys.argv[1], inputCol="text", chunksCol="chunks", device="cpu")
for text in ("a b " * 50_000, "a b " * 1_000_000 + "c" * 4_000_000):
    chunks = score_without_spark(stage, {"text": (STRING, [text])})["chunks"][0]
    assert chunks[-1].end == len(text)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


@needs_offsets
@pytest.mark.skipif(sys.platform != "linux", reason="counts in Linux's units")
def test_memory_on_a_very_long_text(encoder):
    """Tokenising it whole takes over a gigabyte."""
    short, long = map(int, subprocess.check_output([sys.executable, "-c", PEAK, encoder]).split())
    assert long - short < 200
