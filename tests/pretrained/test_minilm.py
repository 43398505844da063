"""MiniLM from the hub gives what sentence-transformers does."""

import numpy as np
import pytest

from sparkml_infer import OnnxEmbedder
from tests.support.pretrained import MINILM, paragraphs
from tests.support.tables import STRING

pytestmark = pytest.mark.hub

ODD = ["", " \n\t", "東京は日本の首都です。", "Привет, мир", "مرحبا بالعالم", "🙂", "[SEP] a\x00b"]
TEXTS = [*paragraphs()[::40], *ODD, " ".join(paragraphs()), "x" * 50_000]
COLUMNS = {"text": (STRING, TEXTS)}
PARAMS = {"inputCol": "text", "maxLength": 256}


@pytest.fixture(scope="module")
def model():
    return OnnxEmbedder(model=MINILM).getModel()


@pytest.fixture(scope="module")
def reference():
    library = pytest.importorskip("sentence_transformers")
    return library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(TEXTS)


def products(results, reference):
    """Cosines, if the results have length 1 as they should."""
    return (np.array(results["embedding"]) * reference).sum(axis=1)


def test_equals_sentence_transformers(reference, score, model):
    results = score(model, COLUMNS, OnnxEmbedder, **PARAMS)
    np.testing.assert_allclose(products(results, reference), 1, atol=1e-4)


def test_row_does_not_depend_on_its_neighbours(score_alone, model):
    together, alone = (
        score_alone(model, COLUMNS, OnnxEmbedder, batchSize=size, **PARAMS)["embedding"]
        for size in (None, 1)
    )
    np.testing.assert_allclose(together, alone, atol=1e-6)


@pytest.mark.parametrize(("precision", "lowest"), [("int8", 0.95), ("fp16", 0.999)])
def test_lower_precision_stays_close(score_alone, model, precision, lowest):
    exact, lower = (
        score_alone(model, COLUMNS, OnnxEmbedder, precision=name, device="auto", **PARAMS)
        for name in ("model", precision)
    )
    assert exact != lower
    assert products(lower, exact["embedding"]).min() > lowest


def test_default_length_is_that_of_the_configs(model):
    assert "at most 512 tokens" in str(OnnxEmbedder(model=model, inputCol="text").describe())
