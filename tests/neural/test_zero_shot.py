"""Candidate labels against transformers' zero-shot pipelines."""

import json

import numpy as np
import pytest
import torch
import transformers

from sparkml_infer import OnnxClassifier, ParamError
from tests.support import tiny
from tests.support.pictures import encoded, noise
from tests.support.references import opened, scored
from tests.support.tables import STRING, score_with_spark

LABELS = ["b", "a c", "the"]
TEXTS = [text for text in tiny.TEXTS if text]
FILES = [encoded(noise(*size)) for size in [(60, 60), (40, 130), (90, 57)]]


@pytest.fixture(scope="module")
def entailment(tmp_path_factory):
    tokenizer = tiny.word_pieces()
    tokenizer.model_max_length = 40
    names = dict(enumerate(["ENTAILMENT", "neutral", "contradiction"]))
    config = {"id2label": names, "label2id": {name: place for place, name in names.items()}}
    folder = tmp_path_factory.mktemp("entailment")
    kind = "BertForSequenceClassification"
    return tiny.save_text_model(folder, kind, tokenizer, max_position_embeddings=40, **config)


def pipeline_scores(model, texts, labels, **options):
    results = transformers.pipeline("zero-shot-classification", str(model))(
        texts, labels, **options
    )
    return [[row["scores"][row["labels"].index(label)] for label in labels] for row in results]


@pytest.mark.parametrize(
    ("labels", "params", "options"),
    [
        (LABELS, {}, {}),
        (LABELS[:1], {}, {}),
        (LABELS, {"scoreType": "sigmoid"}, {"multi_label": True}),
        (LABELS, {"labelTemplate": "{} is in"}, {"hypothesis_template": "{} is in"}),
    ],
)
def test_texts(entailment, labels, params, options):
    got = scored(OnnxClassifier, entailment, TEXTS, candidateLabels=labels, **params)
    expected = pipeline_scores(entailment, TEXTS, labels, **options)
    np.testing.assert_allclose(got["probability"], expected, atol=1e-4)


def test_nulls_copies_and_a_saved_stage(spark, entailment, tmp_path):
    params = {"inputCol": "x", "candidateLabels": LABELS, "topK": 2, "truncatedCol": "cut"}
    OnnxClassifier(model=entailment, **params).save(tmp_path / "stage")
    stage = OnnxClassifier.load(tmp_path / "stage")
    texts = ["a", None, TEXTS[-1], "a"]
    got = score_with_spark(spark, stage, {"x": (STRING, texts)})
    short, long = np.argmax(pipeline_scores(entailment, ["a", TEXTS[-1]], LABELS), axis=1)
    assert got["predictedLabel"] == [LABELS[short], None, LABELS[long], LABELS[short]]
    assert got["topK"][2][0].label == LABELS[long]
    assert got["cut"] == [False, None, True, False]
    assert stage.getClasses() == LABELS
    assert score_with_spark(spark, stage, {"x": (STRING, [None])})["prediction"] == [None]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"classes": ["billing", "delivery"]}, "give those as candidateLabels"),
        ({"classes": ["billing", "delivery", "other"]}, "give those as candidateLabels"),
        ({"candidateLabels": ["a", "a"]}, "distinct"),
        ({"candidateLabels": ["a " * 40]}, "no room for text"),
        ({"candidateLabels": LABELS, "labelTemplate": "About {label}"}, "one {}"),
        ({"labelTemplate": "{}"}, "candidateLabels is not"),
    ],
)
def test_wrong_params(entailment, params, message):
    with pytest.raises(ParamError, match=message):
        scored(OnnxClassifier, entailment, ["a"], **params)


def save_dual_model(folder, family):
    torch.manual_seed(0)
    tokenizer = tiny.word_pieces(model_input_names=["input_ids", "attention_mask"])
    tokenizer.model_max_length = 64
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 64, **tiny.SIZES}
    text |= {"eos_token_id": tokenizer.sep_token_id, "bos_token_id": 1, "pad_token_id": 0}
    kind = getattr(transformers, f"{family}Model")
    vision = {"image_size": 28, "patch_size": 14, **tiny.SIZES}
    model = kind(kind.config_class(text_config=text, vision_config=vision))
    model.logit_scale.data.fill_(2)
    if family == "Siglip":
        model.logit_bias.data.fill_(-1)
        processor = transformers.SiglipImageProcessorPil(size={"height": 28, "width": 28})
    else:
        processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 28}, crop_size=28)
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    task = "zero-shot-image-classification"
    return transformers.pipeline(task, model.eval(), tokenizer=tokenizer, image_processor=processor)


def check_pictures(model, pipeline):
    results = pipeline(list(map(opened, FILES)), candidate_labels=LABELS)
    scores = [{one["label"]: one["score"] for one in row} for row in results]
    got = scored(OnnxClassifier, model, FILES, candidateLabels=LABELS)
    expected = [[row[label] for label in LABELS] for row in scores]
    np.testing.assert_allclose(got["probability"], expected, atol=1e-4)
    assert got["predictedLabel"] == [row[0]["label"] for row in results]


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_pictures(family, tmp_path):
    check_pictures(tmp_path, save_dual_model(tmp_path, family))


@pytest.mark.filterwarnings("ignore")
def test_scale_of_another_s_export_is_found_by_trial(tmp_path):
    pipeline = save_dual_model(tmp_path, "CLIP")

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = pipeline.model

        def forward(self, input_ids, pixel_values):
            results = self.model(input_ids=input_ids, pixel_values=pixel_values)
            return results.logits_per_image, results.text_embeds, results.image_embeds

    torch.onnx.export(
        Whole().eval(),
        (torch.ones(2, 5, dtype=torch.int64), torch.ones(3, 3, 28, 28)),
        tmp_path / "model.onnx",
        dynamic_shapes=({0: "texts", 1: "tokens"}, {0: "pictures"}),
        output_names=["logits_per_image", "text_embeds", "image_embeds"],
        verbose=False,
    )
    assert "sparkml_infer" not in json.loads((tmp_path / "config.json").read_text())
    check_pictures(tmp_path / "model.onnx", pipeline)


@pytest.mark.slow
def test_bart():
    texts = ["I was charged twice this month.", "The parcel never came."]
    labels = ["billing", "delivery", "praise"]
    name = "facebook/bart-large-mnli"
    got = scored(OnnxClassifier, f"hf://{name}", texts, candidateLabels=labels)
    np.testing.assert_allclose(got["probability"], pipeline_scores(name, texts, labels), atol=1e-4)
    assert got["predictedLabel"] == labels[:2]
