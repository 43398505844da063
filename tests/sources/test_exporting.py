"""Models without an ONNX file, in tiny versions of the real architectures."""

import importlib.util
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from sparkml_infer import ModelError, OnnxClassifier, OnnxEmbedder, OnnxRegressor, SchemaError
from sparkml_infer.model_kinds.pinning import pin_model
from tests.support import references, tiny
from tests.support.pictures import encoded, noise
from tests.support.tables import STRING, score_without_spark

# The last two leave an odd number of pixels beside a crop.
FILES = [encoded(noise(*size)) for size in [(60, 60), (40, 130), (90, 57), (67, 70)]]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def bert(tmp_path):
    return tiny.save_text_model(tmp_path / "bert", "BertForMaskedLM")


def test_sentence_transformers_with_every_step_and_a_prompt_that_is_not_pooled(tmp_path):
    torch, _ = tiny.libraries()
    from sentence_transformers.sentence_transformer import modules

    folder = tiny.save_sentence_model(
        tmp_path,
        modules.Pooling(16, ("mean", "max", "lasttoken"), include_prompt=False),
        modules.Dense(48, 8, activation_function=torch.nn.GELU()),
        modules.LayerNorm(8),
        modules.Normalize(),
        prompts={"query": "the q ", "passage": "is "},
        default_prompt_name="query",
    )
    for params in ({}, {"prompt": "in "}, {"prompt": ""}, {"promptName": "passage"}):
        references.check_sentences(folder, tiny.TEXTS, **params)


def test_cross_encoder(score_alone, tmp_path):
    inner = tiny.save_text_model(tmp_path / "inner", "BertForSequenceClassification", num_labels=1)
    original = pytest.importorskip("sentence_transformers").CrossEncoder(str(inner))
    original.save(str(tmp_path / "saved"), create_model_card=False)
    columns = {"a": (STRING, tiny.TEXTS), "b": (STRING, tiny.TEXTS[::-1])}
    expected = original.predict(list(zip(tiny.TEXTS, tiny.TEXTS[::-1], strict=True)))
    params = {"model": tmp_path / "saved", "columns": columns, "inputCols": ["a", "b"]}
    got = score_alone(kind=OnnxRegressor, **params)["prediction"]
    np.testing.assert_allclose(got, expected, atol=1e-5)
    logits = np.array(score_alone(kind=OnnxRegressor, modelOutput="logits", **params)["prediction"])
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected, atol=1e-5)
    results = score_alone(kind=OnnxClassifier, scoreType="sigmoid", **params)
    np.testing.assert_allclose(np.array(results["probability"])[:, 1], expected, atol=1e-5)


def test_folder_without_configs_is_embedded_as_by_sentence_transformers(bert):
    references.check_sentences(bert, tiny.TEXTS)
    for kind in (OnnxClassifier, OnnxRegressor):
        with pytest.raises(ModelError, match="an encoder without a head"):
            references.scored(kind, bert, ["a"])


def library_logits(folder, kind, text):
    torch, transformers = tiny.libraries()
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        text, truncation=True, return_tensors="pt"
    )
    with torch.no_grad():
        return getattr(transformers, kind).from_pretrained(folder)(**tokens).logits[0].numpy()


def test_classifier_that_a_subclass_saved_keeps_its_head(tmp_path):
    kind = "BertForSequenceClassification"
    tiny.save_text_model(tmp_path, kind, num_labels=3)
    expected = library_logits(tmp_path, kind, tiny.TEXTS[0])
    edit(tmp_path / "config.json", architectures=["WeightedLossBert"])
    got = references.scored(OnnxClassifier, tmp_path, tiny.TEXTS[:1])["rawPrediction"]
    np.testing.assert_allclose(got[0], expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["BertModel", "Projecting"])
def test_weights_that_would_be_left_unused_are_refused(tmp_path, architecture):
    torch, _ = tiny.libraries()
    from safetensors.torch import load_file, save_file

    file = tiny.save_text_model(tmp_path, "BertModel") / "model.safetensors"
    save_file(load_file(file) | {"linear.weight": torch.ones(4, 16)}, file, {"format": "pt"})
    edit(tmp_path / "config.json", architectures=[architecture])
    with pytest.raises(ModelError, match=r"weights 'linear\.weight'"):
        pin_model(tmp_path)


def test_adapter_is_refused(bert):
    (bert / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(ModelError, match=r"has an adapter.*pass the object"):
        pin_model(bert)


def long_tokenizer(length):
    tokenizer = tiny.word_pieces()
    tokenizer.model_max_length = length
    return tokenizer


def test_relative_positions_read_past_their_number(tmp_path):
    kind, text = "DebertaV2ForSequenceClassification", "a b c d e " * 30
    relative = {"relative_attention": True, "position_biased_input": False, "position_buckets": 8}
    sizes = {
        "max_position_embeddings": 64,
        "pooler_hidden_size": 16,
        "pos_att_type": ["p2c", "c2p"],
    }
    tiny.save_text_model(tmp_path, kind, long_tokenizer(int(1e30)), **relative, **sizes)
    got = references.scored(OnnxClassifier, tmp_path, [text])["rawPrediction"]
    np.testing.assert_allclose(got[0], library_logits(tmp_path, kind, text), atol=1e-4)


def test_export_that_differs_only_for_long_texts_is_refused_for_those(tmp_path):
    kind, text = "BigBirdForSequenceClassification", "a b c d e " * 25
    sparse = {"max_position_embeddings": 1024, "block_size": 16, "num_random_blocks": 2}
    sparse["num_hidden_layers"] = 2  # In the first, the token that is classified sees all others.
    tiny.save_text_model(tmp_path, kind, long_tokenizer(1024), **sparse)
    with pytest.raises(ModelError, match=r"only up to 128 tokens.*Set maxLength"):
        references.scored(OnnxClassifier, tmp_path, [text])
    got = references.scored(OnnxClassifier, tmp_path, [text], maxLength=128)["rawPrediction"]
    np.testing.assert_allclose(got[0], library_logits(tmp_path, kind, text), atol=1e-4)


def test_token_classifier_with_only_a_vocab_file(tmp_path):
    tokenizer = tiny.word_pieces(do_lower_case=False)
    labels = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    tiny.save_text_model(tmp_path, "BertForTokenClassification", tokenizer, id2label=labels)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text(
        "\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    )
    for overlap in (0, 5):
        references.check_entities(tmp_path, tiny.TEXTS, overlap)


def test_dinov2_pools_as_its_library(tmp_path):
    references.check_pooled_pictures(tiny.save_dinov2(tmp_path), FILES)


def test_detr(tmp_path):
    references.check_detections(tiny.save_detr(tmp_path), FILES, threshold=0.1)


def test_timm(tmp_path):
    assert set(references.check_timm(tiny.save_timm(tmp_path), FILES)) <= {"cat", "dog", "kite"}


PIN = """
import logging, sys
logging.basicConfig(level="INFO")
sys.modules.update(timm=None, torchvision=None)  # The `export` extra does not bring these.
from sparkml_infer.model_kinds.pinning import pin_model
print(pin_model(sys.argv[1]).model.bundle.digest, "torch" in sys.modules)
"""


def test_two_processes_export_once_and_a_third_needs_no_torch(bert, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))

    def start(folder):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", PIN, folder], **pipes)

    both = [process.communicate() for process in [start(bert), start(bert)]]
    assert sum("Exporting" in errors for _, errors in both) == 1, both
    (digest,) = {printed.split()[0] for printed, _ in both}
    (graph,) = (tmp_path / "cache").rglob("model.onnx")
    assert sys.prefix.encode() not in graph.read_bytes()
    copy = shutil.copytree(bert, tmp_path / "copy")
    assert start(copy).communicate()[0].split() == [digest, "False"]
    assert len([path for path in (tmp_path / "cache").glob("*/*/*/*") if path.is_dir()]) == 1


def test_an_export_that_differs_gives_way_to_the_library(tmp_path, monkeypatch, caplog):
    torch, transformers = tiny.libraries()
    tiny.save_text_model(tmp_path, "BertModel", num_hidden_layers=0)
    forward = transformers.models.bert.modeling_bert.BertEmbeddings.forward

    def otherwise_when_long(self, input_ids, **more):
        is_long = not torch.compiler.is_exporting() and input_ids.shape[1] > 20
        return forward(self, input_ids, **more) + is_long

    with monkeypatch.context() as patch:
        patch.setattr(
            transformers.models.bert.modeling_bert.BertEmbeddings, "forward", otherwise_when_long
        )
        first = pin_model(tmp_path)
    assert first.model.bundle.calls_library
    assert "'last_hidden_state' differs by 1 for an input of shape [3, 24]" in caplog.text
    tiny.save_text_model(tmp_path, "BertModel", num_hidden_layers=0, initializer_range=0.1)
    assert not pin_model(tmp_path).model.bundle.calls_library


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "generates text.*pipeline"),
        ({"architectures": ["T5ForConditionalGeneration"]}, "generates text.*pipeline"),
        ({"architectures": ["WhisperForConditionalGeneration"]}, "an audio model.*pipeline"),
        ({"architectures": ["Wav2Vec2ForCTC"]}, "an audio model.*pipeline"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "code from its own repository"),
        ({"transformers_weights": "other.bin"}, "quantised or renamed weights"),
    ],
)
def test_refused_by_the_config_alone(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ModelError, match=message):
        OnnxEmbedder(model=tmp_path)


def test_pickled_weights_are_never_loaded(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(ModelError, match=r"no model\.safetensors.*never loaded"):
        pin_model(tmp_path)
    index = {"weight_map": {"a": str(tmp_path / "pytorch_model.bin")}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="not among its safetensors files"):
        pin_model(tmp_path)


@pytest.mark.parametrize(
    ("config", "missing", "extra"),
    [
        ({}, "'torch'", "export"),
        ({"pretrained_cfg": {}}, "'torch', 'timm'", "timm"),
        ({"backbone": "resnet50"}, "'torch', 'timm'", "timm"),
    ],
)
def test_without_the_extra_the_error_gives_the_install_line(
    config, missing, extra, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name not in ("torch", "timm"))
    with pytest.raises(ModelError, match=rf"needs {missing}\. .*'sparkml_infer\[{extra}\]'"):
        pin_model(tmp_path)


def test_weights_or_a_tokenizer_that_the_library_would_make_up(bert, tmp_path):
    other = shutil.copytree(bert, tmp_path / "other")
    edit(other / "config.json", architectures=["BertForSequenceClassification"])
    with pytest.raises(ModelError, match=r"lack the weights .*classifier"):
        pin_model(other)
    for file in bert.glob("tokenizer*"):
        file.unlink()
    pinned = pin_model(bert)  # It takes the ids of tokens, or a tokenizer of the user's.
    assert "tokenizer.json" not in pinned.companions
    with pytest.raises(SchemaError, match="tokenizer"):
        score_without_spark(OnnxEmbedder(model=pinned, inputCol="x"), {"x": (STRING, ["a"])})


def test_a_classifier_needs_the_weights_of_its_pooler(tmp_path):
    tiny.save_text_model(tmp_path, "DebertaV2ForSequenceClassification")
    files = pytest.importorskip("safetensors.numpy")
    weights = files.load_file(tmp_path / "model.safetensors")
    kept = {name: array for name, array in weights.items() if not name.startswith("pooler.")}
    files.save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="lack the weights 'pooler"):
        pin_model(tmp_path)


def test_damaged_weights(bert):
    (bert / "model.safetensors").write_bytes((bert / "model.safetensors").read_bytes()[:900])
    with pytest.raises(ModelError, match=r"cannot be exported \(SafetensorError"):
        pin_model(bert)


def test_modules_of_sentence_transformers_bring_no_code_and_no_pickle(tmp_path):
    torch, _ = tiny.libraries()
    from sentence_transformers.sentence_transformer import modules

    folder = tiny.save_sentence_model(tmp_path, modules.Pooling(16), modules.Dense(16, 8))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    steps = json.loads((folder / "modules.json").read_text())

    def refusal(change):
        change(copy := shutil.copytree(folder, tmp_path / change.__name__))
        with pytest.raises(ModelError) as caught:
            pin_model(copy)
        return str(caught.value)

    def module(copy):
        (copy / "modules.json").write_text(json.dumps([*steps[:2], steps[2] | {"type": "own.X"}]))

    def activation(copy):
        edit(copy / "2_Dense/config.json", activation_function="own.X")

    def pickled(copy):
        (copy / "2_Dense/model.safetensors").unlink()
        torch.save(modules.Dense(16, 8).state_dict(), copy / "2_Dense/pytorch_model.bin")

    assert "never run" in refusal(module)
    assert "never run" in refusal(activation)
    assert "Could not find 'model.safetensors'" in refusal(pickled)
    assert not (tmp_path / "ran").exists()
