"""Every export equals its library, is refused, or is wrong in the file itself.
The same models, as they are, equal their library.

An export is named `model/target/options`, and the tables below match those names. The counts are
recorded as properties, which `--junitxml` shows.
"""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from sparkml_infer import OnnxClassifier, OnnxRegressor, SparkMLInferError
from tests.support.customers import assert_close
from tests.support.tables import DOUBLE, FLOAT, array, score_without_spark

for library in ("skl2onnx", "onnxmltools", "lightgbm", "xgboost", "catboost"):
    pytest.importorskip(library)

from tests.exporters.catalogue import FAMILIES, NATIVE_FAMILIES, TEST  # noqa: E402

CANNOT_LOAD = "ONNX Runtime cannot load the model"
#: {exports: what the refusal says}
REFUSED = {
    r"(AdaBoost|Bagging|\w+Trees?|RandomForest|Voting)Regressor/.*/float64": CANNOT_LOAD,
    r"((Hist)?GradientBoostingRegressor.*|NuSVR|SVR|OneClassSVM)/.*/float64": CANNOT_LOAD,
    r"(AdaBoostClassifier|\w+\((tree|soft)\))/.*/float64": CANNOT_LOAD,
    r"MLPClassifier/multi-label/float64": CANNOT_LOAD,
    r"(GradientBoosting|MLP|Stacking)Classifier.*/cat,dog,owl/.*nocl=True": CANNOT_LOAD,
    r"OneVsOneClassifier.*/(no,yes|cat,dog,owl)/.*": CANNOT_LOAD,
    r"GradientBoostingClassifier\(zero\)/(0,1,2|10,20,30,40|cat,dog,owl)/.*": CANNOT_LOAD,
    r"GaussianProcessClassifier/.*": CANNOT_LOAD,
    r"XGBoost\(binary:logistic\)/multi-label/.*": CANNOT_LOAD,
    r"CatBoost\(MultiRMSE\w*\)/two targets/.*": CANNOT_LOAD,
    r"CatBoost\((RMSEWithUncertainty|MultiQuantile)\)/.*": CANNOT_LOAD,
    r"XGBoost\((rank:.*|survival:cox|binary:logistic,regressor)\)/.*/booster": "Use OnnxClassifier",
    r"XGBoost\(binary:hinge\)/.*/booster": "Use OnnxRegressor",
    r"XGBoost\(reg:squarederror\)/two targets/.*": "targets have no trees",
    r"(BayesianRidge|GaussianProcessRegressor)/.*return_std=True.*": "Choose one with modelOutput",
    r"RadiusNeighbors.*": "The model refused its input|has no batch axis",
    r"BaggingRegressor/two targets/.*|BaggingClassifier\(LinearSVC\)/.*": "has no batch axis",
    r"(SVC\(probability\)|OneVsRestClassifier\(tree\))/1,2/raw_scores=True": "Set scoreType",
    r"OneVsRestClassifier\(LinearSVC\)/.*/raw_scores=True": "classes, but|scores|values for a row",
    r"LightGBM\(multiclass,rf\)/.*": "2 classes, but the graph names 3",
}
#: {exports: what the exporter gets wrong}. docs/exports.md lists these for users.
EXPORTER_FAULTS = {
    r"LinearDiscriminantAnalysis/(0,1|1,2|no,yes|false,true|-1.0,1.0)/.*": "doubles the margin",
    r"CalibratedClassifierCV\(isotonic\)/.*": "takes the nearest step and does not interpolate",
    r"KNeighbors\w+\(distance\)/.*": "weighs the neighbours wrongly",
    r"TunedThresholdClassifierCV/.*": "drops the threshold",
    r"OneVsOneClassifier.*/1,2/zipmap=False": "drops the classes",
    r"RidgeClassifier(CV)?/multi-label/raw_scores=True": "gives one label",
    r"BaggingClassifier\(LinearSVC\)/.*/raw_scores=True": "decides by margins and not by votes",
    r"OneVsRestClassifier\(tree\)/cat,dog,owl/raw_scores=True": "does not normalise",
    r"HistGradientBoostingRegressor\(poisson\)/.*": "drops the link",
    r"LightGBM\((binary,sigmoid=2|regression,sqrt|regression,linear_tree)\)/.*": "drops a setting",
    r"LightGBM\(\w+,rf\)/.*": "divides by 100 trees, however many there are",
    r"LightGBM\(multiclassova\)/.*|CatBoost\(MultiClassOneVsAll\)/.*": "applies a softmax",
    r"CatBoost\(Multi(Logloss|CrossEntropy)\)/.*": "applies a softmax",
    r"CatBoost\((Poisson|Tweedie)\)/.*": "drops the link",
    r"XGBoost\((reg:logistic|binary:logistic,regressor|survival:cox)\)/.*": "drops the link",
    r"XGBoost\(binary:logitraw\)/.*": "adds a link",
    r"XGBoost\(binary:logistic\)/multi-label/booster": "sums the trees of all labels",
    r"XGBoost\(forest\)/0,1,2/.*": "gives trees to the wrong classes",
}
#: The exporters convert none of these.
NOT_EXPORTED = r"LightGBM\((fair|mape|cross_entropy.*)\)|XGBoost\(binary:logistic,dart\)"


def listed(table, export):
    return [text for pattern, text in table.items() if re.fullmatch(pattern, export.name)]


def close(got, expected):
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    return got.size == expected.size and np.allclose(got.ravel(), expected.ravel(), 1e-4, 1e-4)


def equals_library(export, results):
    if export.labels is None:
        return close(results["prediction"], export.values)
    if results["predictedLabel"] != export.labels:
        return False
    if "probability" in results:
        return export.values is not None and close(results["probability"], export.values)
    if export.values is not None and "raw_scores" not in export.name:
        return False
    if export.margins is None:
        return True
    raw = np.array(results["rawPrediction"])
    return close(raw[:, 1] if export.margins.ndim == 1 else raw, export.margins)


def run_the_file(export):
    """With onnx's own evaluator, which shares no code with us or the runtime, where it can."""
    model = onnx.ModelProto.FromString(export.model.SerializeToString())
    for node in model.graph.node:
        if node.op_type == "ZipMap":  # The evaluator lacks it.
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    if not any(opset.domain == "" for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("", 13))
    for info in model.graph.output:
        info.ClearField("type")
    rows = TEST.astype(np.float64 if "float64" in export.name else np.float32)
    feed = {model.graph.input[0].name: rows}
    if "cdist" in export.name:  # An operator of the runtime's own.
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(model.SerializeToString(), None, providers).run(
            None, feed
        )
    return ReferenceEvaluator(model).run(None, feed)


def assert_fault_is_in_the_file(export, results):
    """The evidence: the file alone gives what we gave, and so not what the library did."""
    first, *scores = run_the_file(export)
    if export.labels is None:
        assert close(results["prediction"], first)
        return
    own = np.column_stack(scores) if "columns" in export.name else np.asarray(scores[0])
    own = own[..., 1].T if own.ndim == 3 else own
    assert close(results["rawPrediction"], own)
    if np.ndim(first) == 1 and "nocl" not in export.name and "CatBoost" not in export.name:
        assert results["predictedLabel"] == first.tolist()


def outcome(export, score_alone):
    kind, params = OnnxRegressor if export.labels is None else OnnxClassifier, {}
    if "nocl" in export.name and "multi-label" not in export.name:  # It leaves the classes out.
        params["classes"] = [1, 2] if "/1,2/" in export.name else ["cat", "dog", "owl"]
    try:
        results = score_alone(
            export.model, {"x": (array(FLOAT), TEST.tolist())}, kind, inputCol="x", **params
        )
    except SparkMLInferError as error:
        assert any(re.search(text, str(error)) for text in listed(REFUSED, export)), str(error)
        return "refused"
    if equals_library(export, results):
        return "equal"
    assert listed(EXPORTER_FAULTS, export), "It differs from the library."
    assert_fault_is_in_the_file(export, results)
    return "exporter fault"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_export(score_alone, record_property, family):
    exports, failures = FAMILIES[family](), {}
    assert bool(exports) != bool(re.fullmatch(NOT_EXPORTED, family))
    for export in exports:
        try:
            record_property(export.name, outcome(export, score_alone))
        except AssertionError as failure:
            failures[export.name] = str(failure)[:200]
    assert failures == {}


#: The libraries themselves score these.
NOT_TREES = r"LightGBM\(regression,linear_tree\)|CatBoost\(RMSEWithUncertainty\)"


@pytest.mark.parametrize("family", NATIVE_FAMILIES)
def test_every_model_as_it_is(family):
    fitted = NATIVE_FAMILIES[family]()
    assert fitted
    for each in fitted:
        kind = OnnxRegressor if each.labels is None else OnnxClassifier
        stage = kind(model=each.model, inputCol="x")
        results = score_without_spark(stage, {"x": (array(DOUBLE), TEST.tolist())})
        if family.startswith(("LightGBM", "XGBoost", "CatBoost")):
            has_trees = stage.getModel().model.native.predictor.forest is not None
            assert has_trees != bool(re.fullmatch(NOT_TREES, family))
        if each.labels is None:
            assert_close(results["prediction"], each.values)
            continue
        assert results["predictedLabel"] == each.labels
        if "logitraw" not in family and each.values is not None:  # Its wrapper's are no shares.
            assert_close(results["probability"], each.values)
        if each.margins is not None and family != "SVC(ovo)":
            raw = np.array(results["rawPrediction"])
            assert_close(raw[:, 1] if each.margins.ndim == 1 else raw, each.margins)
