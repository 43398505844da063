"""Every kind of model that skl2onnx, onnxmltools and CatBoost export, with its own predictions."""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common._registration import get_converter
from sklearn import (
    base,
    calibration,
    datasets,
    ensemble,
    linear_model,
    model_selection,
    multiclass,
    neighbors,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from sklearn.utils import all_estimators

_X, _Y = datasets.make_classification(
    200, 5, n_informative=4, n_redundant=0, n_classes=4, class_sep=1.5, random_state=0
)
# Positive, for the models of counts.
_X = (_X - _X.min()).astype(np.float32)
TRAIN, TEST = _X[:140], _X[140:]
_Y, _SIGNAL = _Y[:140], 1 + TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2] / 9

LABELS = {
    "0,1": _Y % 2,
    "1,2": _Y % 2 + 1,
    "no,yes": np.array(["yes", "no"])[_Y % 2],
    "0,1,2": _Y % 3,
    "10,20,30,40": np.array([30, 10, 20, 40])[_Y],
    "cat,dog,owl": np.array(["owl", "cat", "dog"])[_Y % 3],
    "false,true": _Y % 2 == 1,
    "-1.0,1.0": _Y % 2 * 2.0 - 1,
    "multi-label": np.column_stack([_Y % 2, _Y // 2, _Y == 1]).astype(int),
}
NUMBERS = {"one target": _SIGNAL, "two targets": np.column_stack([_SIGNAL, TRAIN[:, 3]])}
_BINARY, _MANY = ["0,1", "1,2", "no,yes"], ["0,1,2", "10,20,30,40", "cat,dog,owl"]


@dataclass(frozen=True)
class Export:
    """`labels` is None for a regressor, and `values` are then its predictions."""

    name: str
    #: An ONNX model, or the library's own object.
    model: object
    labels: list | None
    #: Probabilities, where the library gives them.
    values: np.ndarray | None
    margins: np.ndarray | None = None


@contextlib.contextmanager
def _if_possible():
    """What the library cannot fit, or the exporter cannot convert, gives no file to score."""
    with warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        yield


def _exports(name, estimator, targets, converters, rows=TEST, **fit):
    exports = []
    for target, values in targets.items():
        with _if_possible():
            fitted = base.clone(estimator).fit(TRAIN, values, **fit)
            answers = _answers(fitted, rows, is_multi_label=target == "multi-label")
            for way, convert in converters.items():
                with _if_possible():
                    exports.append(Export(f"{name}/{target}/{way}", convert(fitted), **answers))
    return exports


def _answers(fitted, rows, is_multi_label):
    predicted = fitted.predict(rows)
    shares, margins = (
        getattr(fitted, method)(rows) if hasattr(fitted, method) else None
        for method in ("predict_proba", "decision_function")
    )
    if shares is None and margins is None and not base.is_classifier(fitted):
        return {"labels": None, "values": predicted}
    if isinstance(shares, list):
        shares = np.column_stack([each[:, -1] for each in shares])
    if is_multi_label:
        labels = [np.flatnonzero(row).tolist() for row in predicted]
    elif predicted.size > len(TEST):  # XGBoost gives flags for a softmax of two classes.
        labels = predicted.argmax(axis=1).tolist()
    else:
        labels = predicted.ravel().tolist()
    return {"labels": labels, "values": shares, "margins": margins}


# scikit-learn


def _logistic():
    return linear_model.LogisticRegression()


def _stump(kind=tree.DecisionTreeClassifier):
    return kind(max_depth=3, random_state=0)


def _members(kind):
    if kind == "classifier":
        return [("a", _logistic()), ("b", _stump())]
    return [("a", linear_model.Ridge()), ("b", _stump(tree.DecisionTreeRegressor))]


_ARGUMENTS = {
    "CalibratedClassifierCV": {"cv": 2},
    "GaussianProcessClassifier": {"optimizer": None},
    "GaussianProcessRegressor": {"optimizer": None, "alpha": 0.1},
    "LocalOutlierFactor": {"novelty": True},
    "LogisticRegressionCV": {"Cs": 2, "cv": 2},
    "MLPClassifier": {"hidden_layer_sizes": (6,), "max_iter": 30, "learning_rate_init": 0.05},
    "MLPRegressor": {"hidden_layer_sizes": (6,), "max_iter": 30},
    "HistGradientBoostingClassifier": {"max_iter": 4},
    "HistGradientBoostingRegressor": {"max_iter": 4},
    "MultiOutputClassifier": {"estimator": _logistic()},
    "MultiOutputRegressor": {"estimator": linear_model.Ridge()},
    "OneVsOneClassifier": {"estimator": _logistic()},
    "OneVsRestClassifier": {"estimator": _logistic()},
    "RadiusNeighborsClassifier": {"radius": 5},
    "RadiusNeighborsRegressor": {"radius": 5},
    "StackingClassifier": {"estimators": _members("classifier"), "cv": 2},
    "StackingRegressor": {"estimators": _members("regressor"), "cv": 2},
    "TheilSenRegressor": {"max_subpopulation": 50},
    "TunedThresholdClassifierCV": {"estimator": _logistic(), "cv": 2},
    "VotingClassifier": {"estimators": _members("classifier"), "flatten_transform": False},
    "VotingRegressor": {"estimators": _members("regressor")},
}
_VARIANTS = {
    "BaggingClassifier(LinearSVC)": ensemble.BaggingClassifier(svm.LinearSVC()),
    "CalibratedClassifierCV(isotonic)": calibration.CalibratedClassifierCV(method="isotonic", cv=2),
    "CalibratedClassifierCV(tree)": calibration.CalibratedClassifierCV(_stump(), cv=2),
    "GradientBoostingClassifier(zero)": ensemble.GradientBoostingClassifier(init="zero"),
    "GridSearchCV": model_selection.GridSearchCV(_logistic(), {"C": [1, 2]}, cv=2),
    "HistGradientBoostingRegressor(poisson)": ensemble.HistGradientBoostingRegressor(
        loss="poisson", max_iter=4
    ),
    "KNeighborsClassifier(distance)": neighbors.KNeighborsClassifier(weights="distance"),
    "KNeighborsRegressor(distance)": neighbors.KNeighborsRegressor(weights="distance"),
    "OneVsOneClassifier(LinearSVC)": multiclass.OneVsOneClassifier(svm.LinearSVC()),
    "OneVsRestClassifier(LinearSVC)": multiclass.OneVsRestClassifier(svm.LinearSVC()),
    "OneVsRestClassifier(SVC)": multiclass.OneVsRestClassifier(svm.SVC()),
    "OneVsRestClassifier(tree)": multiclass.OneVsRestClassifier(_stump()),
    "Pipeline": pipeline.make_pipeline(preprocessing.StandardScaler(), _logistic()),
    "SGDClassifier(log_loss)": linear_model.SGDClassifier("log_loss", alpha=1),
    "SGDClassifier(modified_huber)": linear_model.SGDClassifier("modified_huber", alpha=1),
    "SVC(ovo)": svm.SVC(decision_function_shape="ovo"),
    "SVC(probability)": svm.SVC(probability=True),
    "VotingClassifier(soft)": ensemble.VotingClassifier(
        _members("classifier"), voting="soft", flatten_transform=False
    ),
}
_OPTIONS = [
    {"zipmap": False},
    {"zipmap": "columns"},
    {"raw_scores": True},
    {"zipmap": False, "nocl": True},
    {"zipmap": False, "output_class_labels": True},
    {"zipmap": False, "decision_path": True, "decision_leaf": True},
    {"decision_path": True, "decision_leaf": True},
    {"return_std": True},
    {"optim": "cdist"},
]
_TRIED_WITH_OPTIONS = ("1,2", "cat,dog,owl", "multi-label", "one target")


def _estimators():
    found = {
        name: kind(**_ARGUMENTS.get(name, {}))
        for name, kind in all_estimators()
        if sklearn_operator_name_map.get(kind)
        and issubclass(kind, base.ClassifierMixin | base.RegressorMixin | base.OutlierMixin)
    }
    for estimator in (found | _VARIANTS).values():
        usual = {"n_estimators": 4, "random_state": 0}
        estimator.set_params(**{k: v for k, v in usual.items() if k in estimator.get_params()})
    return found | _VARIANTS


def _options_of(estimator):
    last = estimator[-1] if isinstance(estimator, pipeline.Pipeline) else estimator
    allowed = get_converter(sklearn_operator_name_map[type(last)]).get_allowed_options() or {}
    takes_zip_map = "zipmap" in allowed
    fitting = [{k: v for k, v in o.items() if takes_zip_map or k != "zipmap"} for o in _OPTIONS]
    if takes_zip_map:
        fitting.remove({"decision_path": True, "decision_leaf": True})
    distinct = {repr(options): options for options in fitting}
    return [options for options in distinct.values() if options and set(options) <= set(allowed)]


def _scikit_learn(name, estimator):
    targets = NUMBERS if base.is_regressor(estimator) else LABELS
    ways = {"float32": (np.float32, {}), "float64": (np.float64, {})} | {
        ",".join(f"{key}={value}" for key, value in options.items()): (np.float32, options)
        for options in _options_of(estimator)
    }

    def convert(fitted, dtype, options):
        if options.get("return_std"):
            fitted.predict(TEST, return_std=True)  # The exporter reads what this caches.
        rows, opsets = TRAIN[:1].astype(dtype), {"": 17, "ai.onnx.ml": 3}
        return skl2onnx.to_onnx(fitted, rows, options=options or None, target_opset=opsets)

    converters = {
        way: functools.partial(convert, dtype=d, options=o) for way, (d, o) in ways.items()
    }
    if base.is_outlier_detector(estimator):
        return _exports(name, estimator, {"outliers": None}, converters)
    tried = {key: values for key, values in targets.items() if key in _TRIED_WITH_OPTIONS}
    others = {key: values for key, values in targets.items() if key not in tried}
    plain = {"float32": converters["float32"]}
    return _exports(name, estimator, tried, converters) + _exports(name, estimator, others, plain)


# The boosters

_INPUT = [("X", FloatTensorType([None, TRAIN.shape[1]]))]
_SHARE = {"share": _SIGNAL / _SIGNAL.max()}
_GRADES = {"grades": _Y}
_GROUPS = np.arange(len(TRAIN)) // 20


def _labelled(*names):
    return {name: LABELS[name] for name in names}


def _lightgbm():
    def convert(model, **options):
        return onnxmltools.convert_lightgbm(model, initial_types=_INPUT, target_opset=15, **options)

    ways = {"default": convert, "zipmap=False": functools.partial(convert, zipmap=False)}
    split = {"default": convert, "split=2": functools.partial(convert, split=2)}
    small = {"n_estimators": 4, "verbose": -1, "n_jobs": 1, "min_child_samples": 5}
    forest = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
    classifiers = {
        "binary": ({}, [*_BINARY, "false,true", "-1.0,1.0"]),
        "binary,sigmoid=2": ({"sigmoid": 2}, ["0,1"]),
        "binary,rf": (forest, ["0,1"]),
        "binary,dart": ({"boosting_type": "dart"}, ["0,1"]),
        "cross_entropy": ({}, ["0,1"]),
        "multiclass": ({}, _MANY),
        "multiclass,num_class=2": ({"num_class": 2}, _BINARY),
        "multiclass,rf": (forest, ["0,1,2"]),
        "multiclassova": ({}, _MANY),
    }
    for name, (more, labels) in classifiers.items():
        estimator = lightgbm.LGBMClassifier(objective=name.split(",")[0], **small, **more)
        yield f"LightGBM({name})", estimator, _labelled(*labels), ways, {}
    one = {"one target": _SIGNAL}
    objectives = "regression regression_l1 huber fair poisson quantile mape gamma tweedie"
    for name in objectives.split():
        yield f"LightGBM({name})", lightgbm.LGBMRegressor(objective=name, **small), one, split, {}
    for name, more in {
        "rf": forest,
        "sqrt": {"reg_sqrt": True},
        "linear_tree": {"linear_tree": True},
    }.items():
        yield (
            f"LightGBM(regression,{name})",
            lightgbm.LGBMRegressor(**small, **more),
            one,
            split,
            {},
        )
    for name in ("cross_entropy", "cross_entropy_lambda"):
        estimator = lightgbm.LGBMRegressor(objective=name, **small)
        yield f"LightGBM({name},regressor)", estimator, _SHARE, split, {}
    for name in ("lambdarank", "rank_xendcg"):
        estimator = lightgbm.LGBMRanker(objective=name, **small)
        yield f"LightGBM({name})", estimator, _GRADES, split, {"group": np.bincount(_GROUPS)}


def _xgboost():
    def convert(model):
        return onnxmltools.convert_xgboost(model, initial_types=_INPUT, target_opset=15)

    ways, small = {"default": convert}, {"n_estimators": 4, "n_jobs": 1}
    ways["booster"] = lambda model: convert(model.get_booster())
    classifiers = {
        "binary:logistic": ({}, ["0,1", "false,true", "multi-label"]),
        "binary:logistic,base_score=0.5": ({"base_score": 0.5}, ["0,1"]),
        "binary:logistic,dart": ({"booster": "dart", "rate_drop": 0.5}, ["0,1"]),
        "binary:logitraw": ({}, ["0,1"]),
        "binary:hinge": ({}, ["0,1"]),
        "multi:softprob": ({}, ["0,1,2"]),
        "multi:softmax": ({}, ["0,1,2"]),
        "multi:softprob,num_class=2": ({"num_class": 2}, ["0,1"]),
        "multi:softmax,num_class=2": ({"num_class": 2}, ["0,1"]),
    }
    for name, (more, labels) in classifiers.items():
        estimator = xgboost.XGBClassifier(objective=name.split(",")[0], **small, **more)
        yield f"XGBoost({name})", estimator, _labelled(*labels), ways, {}
    yield "XGBoost(forest)", xgboost.XGBRFClassifier(**small), _labelled("0,1", "0,1,2"), ways, {}
    one = {"one target": _SIGNAL}
    regressors = {
        "reg:squarederror": ({}, NUMBERS),
        "reg:squaredlogerror": ({}, one),
        "reg:pseudohubererror": ({}, one),
        "reg:absoluteerror": ({}, one),
        "reg:quantileerror": ({"quantile_alpha": 0.7}, one),
        "reg:gamma": ({}, one),
        "reg:tweedie": ({}, one),
        "count:poisson": ({}, one),
        "survival:cox": ({}, one),
        "reg:logistic": ({}, _SHARE),
        "binary:logistic,regressor": ({}, _SHARE),
    }
    for name, (more, targets) in regressors.items():
        estimator = xgboost.XGBRegressor(objective=name.split(",")[0], **small, **more)
        yield f"XGBoost({name})", estimator, targets, ways, {}
    for name in ("rank:pairwise", "rank:ndcg", "rank:map"):
        estimator = xgboost.XGBRanker(objective=name, **small)
        yield f"XGBoost({name})", estimator, {"relevance": _Y % 2}, ways, {"qid": _GROUPS}


def _catboost():
    def convert(model):
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(str(Path(folder, "model.onnx")), format="onnx")
            return onnx.load(Path(folder, "model.onnx"))

    ways = {"default": convert}
    small = {
        "iterations": 4,
        "depth": 3,
        "verbose": 0,
        "thread_count": 1,
        "allow_writing_files": False,
    }
    classifiers = {
        "Logloss": [*_BINARY, "false,true", "-1.0,1.0"],
        "CrossEntropy": ["0,1"],
        "Focal:focal_alpha=0.5;focal_gamma=2": ["0,1"],
        "MultiClass": _BINARY + _MANY,
        "MultiClassOneVsAll": ["1,2", *_MANY],
        "MultiLogloss": ["multi-label"],
        "MultiCrossEntropy": ["multi-label"],
    }
    for name, labels in classifiers.items():
        estimator = catboost.CatBoostClassifier(loss_function=name, **small)
        yield f"CatBoost({name.split(':')[0]})", estimator, _labelled(*labels), ways, {}
    regressors = """RMSE MAE MAPE Quantile LogLinQuantile Lq:q=3 Expectile:alpha=0.3 Huber:delta=1
        LogCosh Poisson Tweedie:variance_power=1.5 Cox RMSEWithUncertainty MultiRMSE
        MultiRMSEWithMissingValues MultiQuantile:alpha=0.3,0.7"""
    for name in regressors.split():
        estimator = catboost.CatBoostRegressor(loss_function=name, **small)
        yield f"CatBoost({name.split(':')[0]})", estimator, NUMBERS, ways, {}
    for name in ["YetiRank", "PairLogit", "QueryRMSE", "QuerySoftMax", "LambdaMart"]:
        estimator = catboost.CatBoostRanker(loss_function=name, **small)
        yield f"CatBoost({name})", estimator, _GRADES, ways, {"group_id": _GROUPS}


def _as_they_are(name, estimator, targets=None, **fit):
    if targets is None and base.is_outlier_detector(estimator):
        targets = {"outliers": None}
    elif targets is None:
        tried = ("1,2", "cat,dog,owl", "false,true", "multi-label")
        targets = NUMBERS if base.is_regressor(estimator) else _labelled(*tried)
    ways = {"native": lambda fitted: fitted}
    return _exports(name, estimator, targets, ways, TEST.astype(np.float64), **fit)


#: {a kind of model: what gives it fitted, and not exported}
NATIVE_FAMILIES: dict[str, Callable] = {
    name: functools.partial(_as_they_are, name, estimator)
    for name, estimator in _estimators().items()
} | {
    name: functools.partial(_as_they_are, name, estimator, targets, **fit)
    for library in (_lightgbm, _xgboost, _catboost)
    for name, estimator, targets, _, fit in library()
}
#: {a kind of model: what gives its exports}
FAMILIES: dict[str, Callable] = {
    name: functools.partial(_scikit_learn, name, estimator)
    for name, estimator in _estimators().items()
} | {
    name: functools.partial(_exports, name, estimator, targets, ways, **fit)
    for library in (_lightgbm, _xgboost, _catboost)
    for name, estimator, targets, ways, fit in library()
}
