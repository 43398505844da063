import json
import math

import numpy as np
import onnx
import pytest
from pyspark.ml import Pipeline, evaluation
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from sparkml_infer import InvalidRowError, ModelError, OnnxClassifier, OnnxRegressor, ParamError
from tests.support import models
from tests.support.tables import DOUBLE, FLOAT, LONG, NAN, STRING, array, frame_of

LOG_3 = math.log(3)
SHARES = {"x": (array(FLOAT), [[0.25, 0.5, 0.25], None, [0.0, 0.25, 0.75]])}


def rows(*values):
    return {"x": (array(DOUBLE), [list(map(float, row)) for row in values])}


@pytest.fixture
def classify(score_alone):
    return lambda model, columns, **params: score_alone(model, columns, OnnxClassifier, **params)


@pytest.mark.parametrize(
    ("classes", "numbers"), [(["owl", "cat", "dog"], [1, None, 2]), ([10, 20, 30], [20, None, 30])]
)
def test_zip_map_becomes_a_vector_in_the_order_of_the_classes(score, classes, numbers):
    assert score(models.zip_map_classifier(classes), SHARES, OnnxClassifier, topK=2) == {
        "rawPrediction": SHARES["x"][1],
        "probability": SHARES["x"][1],
        "prediction": numbers,
        "predictedLabel": [classes[1], None, classes[2]],
        "topK": [
            [(classes[1], 0.5), (classes[0], 0.25)],
            None,
            [(classes[2], 0.75), (classes[1], 0.25)],
        ],
    }


@pytest.mark.parametrize("count", [1, 3, 8, 9])
def test_best_classes_are_those_of_a_full_sort(classify, count):
    scores = np.random.default_rng(0).integers(0, 4, (50, 8))
    results = classify(models.logits(8), rows(*scores), topK=count, scoreType="margin")
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    assert [[label for label, _ in row] for row in results["topK"]] == expected.tolist()


def test_multi_label_lists_the_labels_present(score):
    columns = rows([1, -1, 2], [-1, -1, -1])
    results = score(
        models.logits(3), columns, OnnxClassifier, scoreType="sigmoid", classes=["a", "b", "c"]
    )
    assert (results["prediction"], results["predictedLabel"]) == ([[0, 2], []], [["a", "c"], []])


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_softmax_is_applied_once(classify, last):
    results = classify(models.logits(2, last), rows([0, LOG_3], [1000, 0]))
    np.testing.assert_allclose(results["probability"], [[0.25, 0.75], [1, 0]], atol=1e-6)
    assert (results["prediction"], results["predictedLabel"]) == ([1, 0], [1, 0])


def test_logits_that_look_like_probabilities_are_still_logits(classify):
    results = classify(models.logits(2), rows([0.25, 0.75]))
    assert results["rawPrediction"] == [[0.25, 0.75]]
    assert results["probability"][0][1] == pytest.approx(1 / (1 + math.exp(-0.5)))


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_score_is_that_of_the_second_class(classify, last):
    results = classify(models.logits(1, last), rows([LOG_3], [-1000]))
    np.testing.assert_allclose(results["probability"], [[0.25, 0.75], [1, 0]], atol=1e-6)
    assert results["prediction"] == [1, 0]


def test_graph_that_ends_in_sigmoids_is_multi_label(classify):
    model = models.logits(3, "Sigmoid")
    assert classify(model, rows([1, -1, 2]))["prediction"] == [[0, 2]]
    assert classify(model, rows([1, -1, 2]), threshold=0.8)["prediction"] == [[2]]


def test_margin_gives_no_probability(classify):
    assert classify(models.logits(1), rows([2], [0.5]), scoreType="margin", threshold=1) == {
        "rawPrediction": [[-2, 2], [-0.5, 0.5]],
        "prediction": [1, 0],
        "predictedLabel": [1, 0],
    }


def test_threshold_overrides_the_models_label(classify):
    model, columns = models.zip_map_classifier(["no", "yes"]), rows([0.75, 0.25], [0.875, 0.125])
    assert classify(model, columns)["predictedLabel"] == ["no", "no"]
    assert classify(model, columns, threshold=0.125)["predictedLabel"] == ["yes", "no"]


def test_model_that_gives_only_a_label(classify):
    numbers = classify(models.identity("int64"), {"x": (LONG, [7, 2**53 + 1])})
    assert numbers == {"prediction": [7, 2**53], "predictedLabel": [7, 2**53 + 1]}
    model, columns = models.identity("string"), {"x": (STRING, ["b", "a"])}
    assert classify(model, columns, classes=["a", "b"])["prediction"] == [1, 0]
    with pytest.raises(ModelError, match="Set classes"):
        classify(model, columns)
    with pytest.raises(ModelError, match="the label 'b', which is not among"):
        classify(model, columns, classes=["a", "c"], handleInvalid="keep")


def test_classes_rename_or_reorder(classify):
    model, columns = models.zip_map_classifier(["no", "yes"]), rows([0.25, 0.75])
    renamed = classify(model, columns, classes=["stays", "leaves"])
    assert (renamed["predictedLabel"], renamed["probability"]) == (["leaves"], [[0.25, 0.75]])
    reordered = classify(model, columns, classes=np.array(["yes", "no"]))
    assert (reordered["predictedLabel"], reordered["prediction"]) == (["yes"], [0])
    assert reordered["probability"] == [[0.75, 0.25]]


def save_with_config(folder, **config):
    (folder / "onnx").mkdir()
    onnx.save(models.logits(11), folder / "onnx" / "model.onnx")
    labels = {str(index): f"class {index}" for index in range(11)}
    (folder / "config.json").write_text(json.dumps({"id2label": labels, **config}, sort_keys=True))
    return folder


def test_classes_from_the_config_beside_the_model(classify, tmp_path):
    results = classify(save_with_config(tmp_path), rows(np.eye(11)[2], np.eye(11)[10]))
    assert results["predictedLabel"] == ["class 2", "class 10"]


def test_config_can_say_multi_label(classify, tmp_path):
    folder = save_with_config(tmp_path, problem_type="multi_label_classification")
    results = classify(folder, rows([1, 1] + [-1] * 9))
    assert results["predictedLabel"] == [["class 0", "class 1"]]


def test_damaged_config_stops_only_the_classifier(classify, score_alone, tmp_path):
    (save_with_config(tmp_path) / "config.json").write_text("{")
    assert score_alone(tmp_path, rows([1] * 11)) == {"y": [[1] * 11]}
    with pytest.raises(ModelError, match=r"config\.json beside"):
        classify(tmp_path, rows([1] * 11))


def test_model_output_picks_another_head_and_outputs_add_columns(classify):
    model = models.model(
        "(float[N,2] x) => (int64[N] best, float[N,2] first, float[N,2] second)",
        "first = Relu(x) best = ArgMax<axis=1, keepdims=0>(first) second = Neg(x)",
    )
    params = {"probabilityCol": "", "rawPredictionCol": "", "predictedLabelCol": ""}
    results = classify(model, rows([1, 2]), modelOutput="second", outputs={"best": "b"}, **params)
    assert results == {"prediction": [0], "b": [1]}


def test_integer_output_that_is_no_label_is_passed_over(classify):
    model = models.model(
        "(float[N,2] x) => (int64[N] count, float[N,2] y)",
        "rows = Shape<end=1>(x) count = Expand(rows, rows) y = Relu(x)",
    )
    assert classify(model, rows([2, 1]))["prediction"] == [0]


def test_label_cast_to_float_is_not_taken_for_scores(classify):
    model = models.model(
        "(float[N,3] x) => (float[N] label, float[N,3] y)",
        "y = Softmax(x) best = ArgMax<axis=1, keepdims=0>(y) label = Cast<to=1>(best)",
    )
    results = classify(model, rows([0, 0, 1000]), classes=[10, 20, 30])
    assert (results["probability"], results["prediction"]) == ([[0, 0, 1]], [30])


def test_scores_looked_up_in_a_table_are_logits(classify):
    model = models.model("(int64[N] x) => (float[N,2] y)", "y = Gather(t, x)", t=[[1.0, 1.0]] * 3)
    assert classify(model, {"x": (LONG, [0])})["probability"] == [[0.5, 0.5]]


def test_nan_scores_choose_no_class(classify):
    columns = rows([NAN, 1], [0, 1])
    assert classify(models.logits(2), columns, handleInvalid="keep")["prediction"] == [None, 1]
    with pytest.raises(InvalidRowError, match="scores are NaN"):
        classify(models.logits(2), columns)


@pytest.mark.parametrize(
    ("width", "params", "error", "message"),
    [
        (3, {"classes": ["a", "b"]}, ParamError, "3 classes, but classes names 2"),
        (2, {"classes": [1, 0]}, ParamError, "could rename .* or reorder"),
        (2, {"classes": ["a", "a"]}, ParamError, "distinct labels"),
        (3, {"threshold": 0.5}, ParamError, "binary and multi-label"),
        (2, {"threshold": 50}, ParamError, "from 0 to 1"),
        (1, {"scoreType": "softmax"}, ParamError, "one score a row"),
        (2, {"scoreType": "probabilities"}, ModelError, "ranges from 5 to 5"),
    ],
)
def test_settings_that_do_not_fit(classify, width, params, error, message):
    with pytest.raises(error, match=message):
        classify(models.logits(width), rows([5] * width), **params)


def test_scores_for_each_token_are_refused(classify):
    with pytest.raises(ModelError, match="not one list"):
        classify(models.identity("float", "[N,L,3]"), rows([1, 2, 3]))


@pytest.fixture
def labelled(spark):
    scores = [-3.0, -1.0, 1.0, 3.0] * 5
    return frame_of(spark, a=(DOUBLE, scores), label=(DOUBLE, [0.0, 0.0, 0.0, 1.0] * 5))


def test_evaluators_take_the_columns_as_they_are(labelled):
    scored = OnnxClassifier(model=models.logits(1), inputCol="a").transform(labelled).cache()
    assert scored.schema["probability"].metadata["ml_attr"]["num_attrs"] == 2
    assert evaluation.BinaryClassificationEvaluator().evaluate(scored) == 1
    multi = evaluation.MulticlassClassificationEvaluator(metricName="accuracy")
    assert multi.evaluate(scored) == 0.75
    loss = (2 * math.log1p(math.exp(-3)) + math.log1p(math.exp(-1)) + math.log1p(math.e)) / 4
    assert multi.setMetricName("logLoss").evaluate(scored) == pytest.approx(loss)

    predicted = OnnxRegressor(model=models.logits(1), inputCol="a").transform(labelled)
    assert evaluation.RegressionEvaluator(metricName="mae").evaluate(predicted) == 1.75


def test_multi_label_evaluator(spark):
    frame = frame_of(spark, **rows([1, -1, 1]), label=(array(DOUBLE), [[0.0, 2.0]]))
    scored = OnnxClassifier(model=models.logits(3, "Sigmoid")).transform(frame)
    evaluator = evaluation.MultilabelClassificationEvaluator(metricName="subsetAccuracy")
    assert evaluator.evaluate(scored) == 1


def test_cross_validator_tunes_a_param(labelled, tmp_path):
    stage = OnnxClassifier(model=models.logits(1), inputCol="features")
    validator = CrossValidator(
        estimator=Pipeline(stages=[VectorAssembler(inputCols=["a"], outputCol="features"), stage]),
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.threshold, [0.5, 0.9]).build(),
        evaluator=evaluation.MulticlassClassificationEvaluator(metricName="accuracy"),
        numFolds=2,
        parallelism=2,
        seed=1,
    )
    validator.fit(labelled).save(str(tmp_path / "tuned"))
    tuned = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert tuned.avgMetrics[0] < tuned.avgMetrics[1] == 1
    assert tuned.transform(labelled).where("prediction != label").count() == 0
