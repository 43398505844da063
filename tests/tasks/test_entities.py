import math

import numpy as np
import pytest

from sparkml_infer import ModelError, OnnxEntityExtractor, SchemaError
from tests.support import references, texts, tiny
from tests.support.tables import LONG, STRING, array

pytestmark = texts.needs_offsets

SURE = math.e**2 / (math.e**2 + 3)


@pytest.fixture
def tagger(tmp_path):
    return texts.save_tagger(tmp_path, p="B-PER", q="I-PER", l="B-LOC", **{"##a": "B-LOC"})


def test_words_take_their_first_tokens_label(score, tagger):
    columns = {"text": (STRING, ["🙂 é paa  q l l b", None, "", "ba"])}
    rows = score(tagger, columns, OnnxEntityExtractor, inputCol="text", prompt="p ")["entities"]
    assert [row and [entity[:4] for entity in row] for row in rows] == [
        [("PER", "paa  q", 4, 10), ("LOC", "l", 11, 12), ("LOC", "l", 13, 14)],
        None,
        [],
        [],
    ]
    assert [entity.score for entity in rows[0]] == pytest.approx([SURE] * 3)


def test_an_entity_across_windows_is_found_once_and_whole(score_alone, tagger):
    text = "a b c p q q " * 40
    params = {"inputCol": "text", "maxLength": 9, "overlap": 3}
    (found,) = score_alone(tagger, {"text": (STRING, [text])}, OnnxEntityExtractor, **params)[
        "entities"
    ]
    assert [(e.start, e.text) for e in found] == [(at, "p q q") for at in range(6, len(text), 12)]


@pytest.mark.parametrize("kind", ["uncased", "RobertaTokenizer", "XLMRobertaTokenizer"])
@pytest.mark.torch
def test_equals_the_pipeline_with_each_kind_of_tokenizer(kind, tmp_path):
    """Both sides look the logits up in one table, which spares an export."""
    torch, transformers = tiny.libraries()
    tokenizer = tiny.word_pieces() if kind == "uncased" else tiny.trained(kind)
    labels = dict(enumerate(["O", "B-PER", "I-PER", "S-LOC", "MISC", "I-WORK-OF-ART"]))
    table = np.random.default_rng(0).standard_normal((len(tokenizer), 6), np.float32)
    body = "logits = Gather(table, input_ids)"
    texts.save(tmp_path, texts.text_model("float[N,L,6] logits", body, table=table))
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=labels, **tiny.SIZES)
    for part in (tokenizer, config):
        part.save_pretrained(tmp_path)
    model = transformers.BertForTokenClassification(config)
    model.forward = lambda input_ids, **_: {"logits": torch.from_numpy(table)[input_ids]}
    pipeline = transformers.pipeline("token-classification", model, tokenizer=tokenizer)
    references.check_entities(tmp_path, tiny.TEXTS, 4, pipeline)


def test_other_models_and_columns_are_refused(score_alone, tagger, tmp_path):
    columns = {"text": (STRING, [])}
    embedder = texts.save(tmp_path / "embedder", texts.encoder())
    with pytest.raises(ModelError, match="id2label"):
        score_alone(embedder, columns, OnnxEntityExtractor, inputCol="text")
    labels = {"config.json": {"id2label": {"0": "no", "1": "yes"}}}
    classifier = texts.save(tmp_path / "classifier", texts.masked_sum(), labels)
    with pytest.raises(ModelError, match="Use a model for token classification"):
        score_alone(classifier, columns, OnnxEntityExtractor, inputCol="text")
    with pytest.raises(SchemaError, match="needs a string column"):
        score_alone(tagger, {"input_ids": (array(LONG), [])}, OnnxEntityExtractor)
