"""What every stage class must do."""

import inspect
import json
import pickle

import pytest
from pyspark.ml import Model, PipelineModel
from pyspark.ml.param import Param, Params

from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxRegressor, OnnxTransformer, ParamError
from sparkml_infer.cli.flags import TASKS
from tests.support import models, texts
from tests.support.tables import FLOAT, NAN, array, frame_of, same

VALUES = {
    "candidateLabels": ["billing", "配送"],
    "labelTemplate": "It is about {}.",
    "inputCol": "a",
    "inputCols": ["a", "年齢"],
    "inputs": {"x": ["a"], "z": "b"},
    "outputCol": "y",
    "outputs": {"y": "z"},
    "outputShapes": {"y": [None, 2]},
    "outputFormat": "flat",
    "batchSize": 3,
    "padValue": {"x": 2**53 + 1},
    "fillNulls": {"a": NAN, "b": ""},
    "zeroAsMissing": True,
    "handleInvalid": "skip",
    "errorCol": "why",
    "device": "cuda:1",
    "engine": "onnxruntime",
    "shareModel": True,
    "contributionsCol": "shap",
    "reasonsCol": "reasons",
    "numReasons": 2,
    "keyCol": "store",
    "transport": "map",
    "numThreads": 2,
    "sessionOptions": {"enable_mem_pattern": False},
    "providers": ["CPUExecutionProvider"],
    "providerOptions": {"CPUExecutionProvider": {"use_arena": 0}},
    "precision": "fp16",
    "maxLength": 9,
    "prompt": "",
    "promptName": "query",
    "truncatedCol": "cut",
    "chunksCol": "chunks",
    "overlap": 0,
    "pathRoot": "s3://bucket/photos",
    "imageConfig": {"size": {"shortest_edge": 8}, "image_mean": [0.5]},
    "limits": {"imagePixels": 5},
    "pooling": "cls",
    "normalize": False,
    "locale": "C",
    "logEvery": 0,
    "customOps": ["/opt/ops.so"],
    "stagingDir": "/shared/models",
    "predictionCol": "p",
    "modelOutput": "y",
    "probabilityCol": "",
    "rawPredictionCol": "r",
    "predictedLabelCol": "l",
    "scoreType": "margin",
    "classes": [True, False],
    "threshold": 0.1,
    "topK": 2,
    "topKCol": "top",
    "allowPickle": True,
    "resultType": "double",
}


#: test_records.py scores with the others.
taking_tensors = pytest.mark.parametrize(
    "kind", [OnnxTransformer, OnnxClassifier, OnnxRegressor, OnnxEmbedder]
)


@pytest.fixture(params=TASKS.values())
def kind(request):
    return request.param


@pytest.fixture
def values(kind, tmp_path):
    pinned = kind(model=models.logits(2), tokenizer=texts.save_tokenizer(tmp_path))
    every = {**VALUES, "model": pinned.getModel(), "tokenizer": pinned.getTokenizer()}
    return {param.name: every[param.name] for param in kind().params}


def call(stage, prefix, name, *arguments):
    return getattr(stage, prefix + name[0].upper() + name[1:])(*arguments)


def assert_has(stage, values):
    assert same({name: call(stage, "get", name) for name in values}, values)


def test_every_param_has_a_keyword_a_getter_and_a_setter(kind, values):
    built, blank = kind(**values), kind()
    assert isinstance(built, Model)
    for name, value in values.items():
        assert call(blank, "set", name, value) is blank
    for stage in (built, blank, built.copy(), pickle.loads(pickle.dumps(built))):
        assert_has(stage, values)


def test_arguments_are_keywords_that_exist(kind):
    with pytest.raises(TypeError):
        kind("model.onnx")
    with pytest.raises(ParamError, match="no Param 'batchsize'"):
        kind(batchsize=1)


def test_notebooks_can_complete_every_keyword(kind):
    assert set(inspect.signature(kind).parameters) == {param.name for param in kind().params}
    assert "rows in a run" in kind.getBatchSize.__doc__


def test_a_users_subclass_may_have_its_own_params(kind):
    class Own(kind):
        note = Param(Params._dummy(), "note", "a note.")

        def __init__(self, size, **params):
            super().__init__(batchSize=size, **params)

    stage = Own(3, note="x")
    assert (stage.getBatchSize(), stage.getOrDefault("note")) == (3, "x")
    assert list(inspect.signature(Own).parameters) == ["size", "params"]


def test_copy_is_independent(kind):
    stage = kind(batchSize=1)
    copied = stage.copy({stage.batchSize: 2}).setErrorCol("why")
    assert (copied.uid, copied.getBatchSize(), type(copied)) == (stage.uid, 2, kind)
    assert (stage.getBatchSize(), stage.getErrorCol()) == (1, None)


def test_explain_params(kind, values):
    lines = kind(**values).explainParams().splitlines()
    assert sorted(line.split(":")[0] for line in lines) == sorted(values)
    assert max(map(len, lines)) < 200


def test_round_trip_keeps_every_param_and_the_bytes(spark, kind, values, tmp_path):
    stage = kind(**values)
    stage.save(tmp_path / "stage")
    loaded = kind.load(tmp_path / "stage")
    # Whoever loads a stage decides whether to trust it.
    assert_has(loaded, {**values, "allowPickle": False})
    assert loaded.uid == stage.uid
    assert (
        loaded.getModel().model.bundle.graph_path.read_bytes()
        == models.logits(2).SerializeToString()
    )
    (part,) = (tmp_path / "stage" / "metadata").glob("part-00000*")
    metadata = json.loads(part.read_text())
    assert (metadata["class"], metadata["formatVersion"]) == (f"sparkml_infer.{kind.__name__}", 3)


@taking_tensors
def test_round_trip_in_a_pipeline_keeps_defaults_unset(spark, kind, tmp_path):
    frame = frame_of(spark, x=(array(FLOAT), [[1.0, 2.0], [3.0]]))
    pipeline = PipelineModel([kind(model=models.logits(2), errorCol="why")])
    pipeline.save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))
    assert not loaded.stages[0].isSet("handleInvalid")
    assert loaded.transform(frame).collect() == pipeline.transform(frame).collect()


@taking_tensors
def test_empty_input_and_nulls(spark, kind, transport):
    stage = kind(model=models.logits(2), transport=transport)
    scored = stage.transform(frame_of(spark, x=(array(FLOAT), [None, [1.0, 2.0], [1.0, None]])))
    results = [{value is None for value in row[1:]} for row in scored.collect()]
    assert results == [{True}, {False}, {True}]
    empty = stage.transform(frame_of(spark, x=(array(FLOAT), [])))
    assert (empty.schema, empty.collect()) == (scored.schema, [])


@taking_tensors
def test_profile_counts_the_input_and_the_results(spark, kind):
    stage = kind(model=models.logits(2))
    frame = frame_of(spark, x=(array(FLOAT), [[1.0, 2.0], [4.0, 3.0], None, [5.0]]))
    report = stage.profile(frame, bins=2)
    assert (report.rows_scored, report.rows_null, report.rows_invalid) == (2, 1, 1)
    counted = {name.partition("[")[0] for name in report.histograms}
    assert counted == set(stage.transform(frame).columns)
    assert {(d.histogram.total, d.null_rows) for d in report.distributions.values()} == {(2, 2)}


@taking_tensors
def test_describe_agrees_with_transform(spark, kind):
    stage = kind(model=models.logits(2))
    frame = frame_of(spark, X=(array(FLOAT), []))
    lines = [line.split() for line in str(stage.describe(frame)).splitlines()]
    assert ["input", "x", "float[N,2]", "array<float>", "X"] in lines
    results = stage.transform(frame).schema.fields[1:]
    assert [line[-2:] for line in lines if line[:1] == ["output"]] == [
        [field.dataType.simpleString(), field.name] for field in results
    ]


def test_set_takes_only_the_stages_own_params():
    stage = OnnxTransformer()
    stage.set(stage.batchSize, 8)
    assert stage.getBatchSize() == 8
    with pytest.raises(ValueError, match="does not belong"):
        stage.set(OnnxTransformer().batchSize, 4)
