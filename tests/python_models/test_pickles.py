"""Pickles, MLflow models and saved stages, which run code only with allowPickle."""

import json
import pickle
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, OnnxTransformer, load_model
from sparkml_infer.engines.base import release
from tests.support.customers import (
    NUMBERS,
    SIGNAL,
    TEST,
    TRAIN,
    WORDS,
    assert_close,
    assert_equals_library,
    columns_of,
)
from tests.support.tables import DOUBLE, LONG, STRING, frame_of, score_without_spark

pytest.importorskip("sklearn")
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

pytestmark = pytest.mark.filterwarnings("ignore")

MODEL = make_pipeline(SimpleImputer(), GaussianNB()).fit(TRAIN[NUMBERS], WORDS)
X = {"x": (DOUBLE, [1.0, 2.0])}


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("The pickle was loaded.",)


def saved_in_every_way(model, folder):
    for protocol in (0, 2, 5):
        yield pickle.dumps(model, protocol)
    for number, compress in enumerate([0, 3, "gzip", "bz2", "xz", "lzma"]):
        (folder / str(number)).mkdir()
        joblib.dump(model, folder / str(number) / "model.joblib", compress)
        yield folder / str(number) / "model.joblib"
    yield folder / "0"


def test_no_byte_is_unpickled_without_permission(tmp_path):
    for source in saved_in_every_way(Explosive(), tmp_path):
        with pytest.raises(ModelError, match="allowPickle=True"):
            OnnxClassifier(model=source)
        with pytest.raises(ModelError, match="allowPickle=True"):
            load_model(source)


def test_pickles_are_scored_with_permission(tmp_path):
    for source in saved_in_every_way(MODEL, tmp_path):
        assert_equals_library(source, TEST[NUMBERS], reference=MODEL, allowPickle=True)
    assert OnnxClassifier().setAllowPickle(True).setModel(source).getClasses() == sorted(set(WORDS))
    assert (
        load_model(source, allow_pickle=True).run(TEST)["label"].tolist()
        == MODEL.predict(TEST[NUMBERS]).tolist()
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(MODEL)[:-200], "cut off or damaged"),
        (pickle.dumps({"model": 1}), "not a dict"),
        (b"\x80\x02c__main__\nNowhere\n.", "not defined here"),
        (b"\x80\x02cno_such_module\nModel\n.", "Install no_such_module"),
    ],
    ids=["cut", "dict", "class", "module"],
)
def test_a_pickle_that_holds_no_model_says_why(data, message):
    with pytest.raises(ModelError, match=message):
        OnnxClassifier(model=data, allowPickle=True)


def test_a_skops_file_with_scikit_learn_s_own_functions_is_trusted():
    numbers = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number"))
    )
    steps = make_pipeline(numbers, SelectKBest(k=2), GaussianNB())
    model = GridSearchCV(steps, {"selectkbest__k": [2, 3]}, scoring="roc_auc", cv=2)
    model.fit(TRAIN, WORDS == "stays")
    assert_equals_library(pytest.importorskip("skops.io").dumps(model), TEST, reference=model)


def saved_suffixes(folder):
    (file,) = folder.glob("metadata/part-*")
    return {name.partition(".")[2] for name in json.loads(file.read_text())["model"]["files"]}


def test_a_stage_of_trusted_types_is_saved_without_a_pickle(spark, tmp_path):
    pytest.importorskip("skops")
    stage = OnnxClassifier(model=pickle.dumps(MODEL), allowPickle=True)
    stage.save(tmp_path / "stage")
    assert saved_suffixes(tmp_path / "stage") == {"python", "skops"}
    loaded = OnnxClassifier.load(tmp_path / "stage")
    assert (loaded.getModel(), loaded.getAllowPickle()) == (stage.getModel(), False)
    rows = loaded.transform(frame_of(spark, **columns_of(TEST))).collect()
    assert [row.predictedLabel for row in rows] == MODEL.predict(TEST[NUMBERS]).tolist()


def test_a_saved_pickle_stays_closed_until_it_is_allowed_again(spark, tmp_path):
    opened = tmp_path / "opened"

    class Doubler:
        def __setstate__(self, state):
            opened.touch()

        def predict(self, rows):
            return rows["x"] * 2

    model = Doubler()
    model.has_state = True
    PipelineModel([OnnxRegressor(model=model, allowPickle=True)]).save(str(tmp_path / "first"))
    (metadata,) = tmp_path.glob("first/stages/*/metadata/part-*")
    saved = json.loads(metadata.read_text())
    assert "allowPickle" not in saved["paramMap"]
    saved["paramMap"]["allowPickle"] = saved["defaultParamMap"]["allowPickle"] = True
    metadata.write_text(json.dumps(saved))
    for checksum in metadata.parent.glob(".*.crc"):
        checksum.unlink()
    opened.unlink()
    release(lambda engine: True)

    PipelineModel.load(str(tmp_path / "first")).save(str(tmp_path / "second"))
    pipeline = PipelineModel.load(str(tmp_path / "second"))
    (stage,) = pipeline.stages
    frame = frame_of(spark, **X)
    for use in (
        lambda: pipeline.transform(frame),
        lambda: stage.udf()("x"),
        lambda: stage.profile(frame),
        lambda: OnnxRegressor(model=stage.getModel()).transform(frame),
        lambda: load_model(stage.getModel()).run(pd.DataFrame({"x": [1.0]})),
    ):
        with pytest.raises(ModelError, match="allowPickle=True"):
            use()
    assert "allowPickle=True" in str(stage.describe())
    assert not opened.exists()
    stage.setAllowPickle(True)
    assert [row.prediction for row in pipeline.transform(frame).collect()] == [2, 4]


def test_a_function_inside_a_library_s_step_makes_the_saved_model_a_pickle(spark, tmp_path):
    model = make_pipeline(FunctionTransformer(pd.DataFrame.dropna), GaussianNB())
    OnnxClassifier(model=model.fit(TRAIN[["plan"]], WORDS)).save(tmp_path / "stage")
    assert saved_suffixes(tmp_path / "stage") == {"python", "pickle"}


@pytest.fixture
def mlflow():
    return pytest.importorskip("mlflow")


def test_a_pickle_that_mlflow_logged(mlflow, tmp_path):
    model = make_pipeline(SimpleImputer(), GaussianNB()).fit(TRAIN[NUMBERS].to_numpy(), WORDS)
    signature = mlflow.models.infer_signature(TRAIN[NUMBERS])
    options = {
        "serialization_format": "cloudpickle",
        "pip_requirements": [],
        "signature": signature,
    }
    mlflow.sklearn.save_model(model, tmp_path / "model", **options)
    with pytest.raises(ModelError, match="allowPickle=True"):
        OnnxClassifier(model=tmp_path / "model")
    rows = TEST[NUMBERS].to_numpy()
    assert_equals_library(tmp_path / "model", TEST, rows, reference=model, allowPickle=True)


def test_a_python_model_with_artifacts_code_and_a_signature(mlflow, spark, tmp_path, monkeypatch):
    (tmp_path / "rate.txt").write_text("3")
    (tmp_path / "logged_fees.py").write_text("def fee(count, rate):\n    return count * rate\n")
    monkeypatch.setattr(sys, "path", list(sys.path))

    class Fees(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            with open(context.artifacts["rate"]) as file:  # noqa: PTH123
                self.rate = int(file.read())

        def predict(self, context, model_input, params=None):
            import logged_fees

            names = [{"p": "pro"}[plan] for plan in model_input["plan"]]
            return pd.DataFrame(
                {"fee": logged_fees.fee(model_input["count"], self.rate), "name": names}
            )

    rows = pd.DataFrame({"count": [1.5], "plan": ["p"]})
    signature = mlflow.models.infer_signature(rows, pd.DataFrame({"fee": [1.5], "name": ["pro"]}))
    mlflow.pyfunc.save_model(
        tmp_path / "model",
        python_model=Fees(),
        artifacts={"rate": str(tmp_path / "rate.txt")},
        code_paths=[str(tmp_path / "logged_fees.py")],
        signature=signature,
        pip_requirements=[],
    )
    with pytest.raises(ModelError, match="allowPickle=True"):
        OnnxTransformer(model=tmp_path / "model")
    OnnxTransformer(model=tmp_path / "model", allowPickle=True).save(tmp_path / "stage")
    stage = OnnxTransformer.load(tmp_path / "stage").setAllowPickle(True)
    frame = frame_of(spark, plan=(STRING, ["p", None]), count=(LONG, [2, 1]))
    assert stage.transform(frame).select("fee", "name").collect() == [(6, "pro"), (None, None)]


def test_another_flavour_goes_through_pyfunc(mlflow, tmp_path):
    formulas = pytest.importorskip("statsmodels.formula.api")
    model = formulas.ols("signal ~ np.log(income) + plan", TRAIN.assign(signal=SIGNAL)).fit()
    mlflow.statsmodels.save_model(model, tmp_path / "model", pip_requirements=[])
    stage = OnnxRegressor(model=tmp_path / "model", allowPickle=True, inputCols=["plan", "income"])
    assert_close(score_without_spark(stage, columns_of(TEST))["prediction"], model.predict(TEST))


def test_a_signature_of_one_tensor(mlflow, tmp_path):
    signature = mlflow.models.infer_signature(np.ones((1, 2), np.float32), np.ones(1))
    options = {"signature": signature, "pip_requirements": []}
    mlflow.pyfunc.save_model(
        tmp_path / "m", python_model=lambda rows: rows @ [1.0, 10.0], **options
    )
    stage = OnnxRegressor(model=tmp_path / "m", allowPickle=True, inputCols=["x", "y"])
    assert score_without_spark(stage, X | {"y": (LONG, [1, 2])}) == {"prediction": [11, 22]}
