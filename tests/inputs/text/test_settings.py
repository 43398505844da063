"""The settings beside tokenizer.json give the ids that transformers gives, or a refusal."""

import json

import pytest
import tokenizers

from sparkml_infer import ModelError, OnnxRegressor
from tests.support import texts
from tests.support.tables import STRING
from tests.support.texts import ids_of

ROWS = ["A b Á c", "a日b [SEP] c", "a <new> b[UNK]"]
BERT = {"tokenizer_class": "BertTokenizer"}
CASED = {
    "type": "BertNormalizer",
    "clean_text": True,
    "handle_chinese_chars": True,
    "strip_accents": None,
    "lowercase": False,
}
NEW = {"added_tokens_decoder": {"32": {"content": "<new>", "special": False, "normalized": True}}}
needs_old_tokenizers = pytest.mark.skipif(
    not tokenizers.__version__.startswith("0."), reason="transformers needs tokenizers 0.x"
)


def save(folder, configs, **in_the_file):
    stored = texts.tokenizer_json() | {"normalizer": CASED} | in_the_file
    return texts.save(folder, texts.echo(), configs | {"tokenizer.json": stored})


def ids(score_alone, folder, rows=ROWS, **params):
    return score_alone(folder, {"text": (STRING, rows)}, inputCol="text", **params)["ids"]


def of_transformers(folder, **call):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    return tokenizer(ROWS, **call)["input_ids"]


@needs_old_tokenizers
@pytest.mark.parametrize(
    ("settings", "others"),
    [
        (BERT, {}),
        (BERT | {"do_lower_case": False}, {}),
        (BERT | {"do_lower_case": True, "strip_accents": False}, {}),
        (BERT | {"tokenize_chinese_chars": False}, {}),
        (BERT | NEW, {}),
        (BERT, {"added_tokens.json": {"<new>": 32}}),
        ({"tokenizer_class": "DistilBertTokenizerFast", "do_lower_case": True}, {}),
        ({"do_lower_case": True}, {"config.json": {"model_type": "bert"}}),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}, {}),
    ],
)
@pytest.mark.torch
def test_word_pieces(score_alone, tmp_path, settings, others):
    specials = {"sep_token": "[SEP]", "unk_token": "[UNK]"}
    folder = save(tmp_path, {"tokenizer_config.json": settings | specials, **others})
    assert ids(score_alone, folder) == of_transformers(folder)


@needs_old_tokenizers
@pytest.mark.parametrize("in_the_file", [False, True])
@pytest.mark.parametrize("settings", [{}, {"add_prefix_space": True}, {"add_prefix_space": False}])
@pytest.mark.torch
def test_space_before_byte_pairs(score_alone, tmp_path, settings, in_the_file):
    trained = tokenizers.ByteLevelBPETokenizer(add_prefix_space=in_the_file)
    trained.train_from_iterator(ROWS, 270, min_frequency=1, special_tokens=["<|endoftext|>"])
    configs = {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", **settings}}
    folder = save(tmp_path, configs, **json.loads(trained.to_str()))
    assert ids(score_alone, folder) == of_transformers(folder)


@needs_old_tokenizers
@pytest.mark.torch
def test_side_that_the_file_truncates_on(score_alone, tmp_path):
    left = texts.tokenizer_json()["truncation"] | {"direction": "Left"}
    settings = BERT | {"sep_token": "[SEP]", "unk_token": "[UNK]"}
    folder = save(tmp_path, {"tokenizer_config.json": settings}, truncation=left)
    expected = of_transformers(folder, truncation=True, max_length=4)
    assert ids(score_alone, folder, maxLength=4) == expected


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"do_lower_case": True}, "do_lower_case"),
        ({"tokenizer_class": "AlbertTokenizer", "do_lower_case": True}, "do_lower_case"),
        ({"tokenizer_class": "AlbertTokenizer", "keep_accents": False}, "keep_accents"),
        ({"tokenizer_class": "DebertaV2Tokenizer", "split_by_punct": True}, "split_by_punct"),
        (BERT | {"cls_token": "a"}, "cls_token"),
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "auto_map"),
    ],
)
def test_setting_that_cannot_be_followed(score_alone, tmp_path, settings, key):
    folder = save(tmp_path, {"tokenizer_config.json": settings})
    with pytest.raises(ModelError, match=f"The setting {key}=.*give that as tokenizer"):
        ids(score_alone, folder)
    in_memory = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert ids(score_alone, folder, ["a b"], tokenizer=in_memory) == [ids_of("a b")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_seq_length": 4}, "[UNK] b"),
        ({"max_seq_length": 4, "tokenizer_args": {"model_max_length": 3}}, "[UNK]"),
        ({"processor_kwargs": {"do_lower_case": True}}, "a b c"),
        ({"processing_kwargs": {"text": {"max_length": 3, "truncation": True}}}, "[UNK]"),
    ],
)
def test_settings_of_sentence_transformers(score_alone, tmp_path, settings, expected):
    configs = {"tokenizer_config.json": BERT | {"do_lower_case": False}}
    folder = save(tmp_path, configs | {"sentence_bert_config.json": settings})
    assert ids(score_alone, folder, ["A b c"]) == [ids_of(expected)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special_tokens"),
        ({"modality_config": {"message": {}}}, "chat template"),
        ({"tokenizer_name_or_path": "owner/other"}, "names the tokenizer 'owner/other'"),
    ],
)
def test_those_that_are_refused(score_alone, tmp_path, settings, message):
    with pytest.raises(ModelError, match=message):
        ids(score_alone, save(tmp_path, {"sentence_bert_config.json": settings}))


def test_tokenizer_that_gives_no_token_types(score_alone, tmp_path):
    settings = {"model_input_names": ["input_ids", "attention_mask"]}
    folder = save(tmp_path, {"tokenizer_config.json": settings})
    pair = {"a": (STRING, ["a"]), "b": (STRING, ["b"])}
    assert score_alone(folder, pair, inputCols=["a", "b"])["types"] == [[0] * 5]


SIGMOID = "torch.nn.modules.activation.Sigmoid"


@pytest.mark.parametrize(
    ("configs", "columns", "expected"),
    [
        ({"config.json": {"sentence_transformers": {"activation_fn": SIGMOID}}}, "a", 0.880797),
        ({"config.json": {"sbert_ce_default_activation_function": "torch.nn.Tanh"}}, "a", 0.964028),
        ({"config_sentence_transformers.json": {"activation_fn": SIGMOID}}, "a", 0.880797),
        ({"config.json": {"sbert_ce_default_activation_function": "torch.nn.Identity"}}, "ab", 2),
        ({"config.json": {"model_type": "bert"}}, "ab", 0.880797),
        ({"config.json": {"model_type": "bert"}}, "a", 2),
        ({"config.json": {"problem_type": "regression"}}, "ab", 2),
    ],
)
def test_activation_of_a_cross_encoder(score_alone, tmp_path, configs, columns, expected):
    body = "ids = Cast<to=1>(input_ids) logits = ReduceMin<axes=[1]>(ids)"
    folder = texts.save(tmp_path, texts.text_model("float[N,1] logits", body, mask=False), configs)
    rows, names = dict.fromkeys(columns, (STRING, ["a"])), list(columns)
    results = score_alone(folder, rows, OnnxRegressor, inputCols=names)
    assert results["prediction"] == [pytest.approx(expected)]
    results = score_alone(folder, rows, OnnxRegressor, inputCols=names, modelOutput="logits")
    assert results["prediction"] == [2]
