"""The libraries' own files, and MLflow's models of them."""

import codecs
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor
from sparkml_infer.importers.quiet import quietly
from tests.support.customers import (
    NUMBERS,
    SIGNAL,
    TEST,
    THREE,
    TRAIN,
    WORDS,
    assert_equals_library,
    columns_of,
    with_categories,
)

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")


@pytest.fixture(scope="module")
def light():
    return lightgbm.LGBMRegressor(n_estimators=8, verbose=-1).fit(with_categories(TRAIN), SIGNAL)


@pytest.fixture(scope="module")
def stopped():
    model = xgboost.XGBClassifier(n_estimators=30, early_stopping_rounds=3)
    return model.fit(TRAIN[NUMBERS], THREE, eval_set=[(TEST[NUMBERS], THREE[:300])], verbose=False)


def fitted_catboost(kind, targets, **options):
    kind = getattr(pytest.importorskip("catboost"), kind)
    model = kind(iterations=5, verbose=0, allow_writing_files=False, **options)
    return model.fit(TRAIN[NUMBERS], targets)


@pytest.fixture
def assert_scores_as(score_alone):
    def check(source, model, prepared):
        kind = OnnxClassifier if hasattr(model, "predict_proba") else OnnxRegressor
        assert_equals_library(model, TEST, prepared, score_alone(source, columns_of(TEST), kind))

    return check


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda data: data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data + b"\n\n\n",
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"  \n"),
    ],
    ids=["plain", "CRLF", "BOM and blank lines", "no last newline", "trailing spaces"],
)
def test_a_lightgbm_file(assert_scores_as, tmp_path, light, as_saved):
    data = as_saved(light.booster_.model_to_string().encode())
    (tmp_path / "model.lgb").write_bytes(data)
    for source in (data, tmp_path / "model.lgb", tmp_path):
        assert_scores_as(source, light, with_categories(TEST))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_an_xgboost_file_stops_early_as_its_wrapper_did(
    assert_scores_as, tmp_path, stopped, suffix
):
    stopped.save_model(tmp_path / f"model.{suffix}")
    assert_scores_as(tmp_path / f"model.{suffix}", stopped, TEST[NUMBERS])


@pytest.mark.parametrize("format", ["cbm", "json"])
def test_a_catboost_file_keeps_its_labels_and_its_link(assert_scores_as, tmp_path, format):
    for model in (
        fitted_catboost("CatBoostClassifier", WORDS),
        fitted_catboost("CatBoostRegressor", SIGNAL, loss_function="Poisson"),
    ):
        model.save_model(str(tmp_path / "model"), format=format)
        assert_scores_as(tmp_path / "model", model, TEST[NUMBERS])


@pytest.mark.parametrize("format", ["lightgbm", "json", "ubj", "cbm"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, light, stopped, format):
    path = tmp_path / f"model.{format}"
    model = {"lightgbm": light.booster_, "json": stopped, "ubj": stopped}.get(format)
    (model or fitted_catboost("CatBoostClassifier", WORDS)).save_model(str(path))
    data = path.read_bytes()
    ends = [*range(300, len(data) - 2, len(data) // 100), len(data) - 2]
    if format == "lightgbm":  # Its own program ends a file there, so that is no cut.
        whole = data.index(b"end of parameters") + len("end of parameters")
        ends = [end for end in [*ends, data.index(b"\nparameters:")] if not 0 <= end - whole <= 2]
    for end in ends:
        with pytest.raises(ModelError, match=r"is cut off or damaged|not ONNX but JSON"):
            OnnxClassifier(model=data[:end])


def test_a_skops_file_with_other_types_is_not_loaded():
    import os

    from sklearn.preprocessing import FunctionTransformer

    data = pytest.importorskip("skops.io").dumps(FunctionTransformer(os.getcwd))
    with pytest.raises(ModelError, match=r"getcwd.*could run code"):
        OnnxClassifier(model=data)


@pytest.mark.parametrize("kind", ["booster", "lightgbm", "xgboost", "catboost", "sklearn"])
def test_an_mlflow_model(assert_scores_as, tmp_path, light, stopped, kind):
    mlflow = pytest.importorskip("mlflow")
    from skops import io

    model, rows, options = light, with_categories(TEST), {"pip_requirements": []}
    if kind == "sklearn":
        from sklearn.ensemble import HistGradientBoostingClassifier

        model = HistGradientBoostingClassifier(max_iter=3).fit(with_categories(TRAIN), WORDS)
    elif kind in ("xgboost", "catboost"):
        model = stopped if kind == "xgboost" else fitted_catboost("CatBoostClassifier", WORDS)
        rows = TEST[NUMBERS]
    if kind in ("lightgbm", "sklearn"):
        trusted = io.get_untrusted_types(data=io.dumps(model))
        options |= {"serialization_format": "skops", "skops_trusted_types": trusted}
    flavour = getattr(mlflow, "lightgbm" if kind == "booster" else kind)
    flavour.save_model(light.booster_ if kind == "booster" else model, tmp_path / "m", **options)
    assert_scores_as(tmp_path / "m", model, rows)


def test_an_mlflow_signature_names_the_features(assert_scores_as, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(
        TRAIN[NUMBERS].to_numpy(), SIGNAL
    )
    options = {"signature": mlflow.models.infer_signature(TRAIN[NUMBERS]), "pip_requirements": []}
    mlflow.lightgbm.save_model(model.booster_, tmp_path / "named", **options)
    assert_scores_as(tmp_path / "named", model, TEST[NUMBERS].to_numpy())


def test_a_ranker_s_file(assert_scores_as, tmp_path):
    model = xgboost.XGBRanker(n_estimators=3).fit(TRAIN[NUMBERS], THREE, qid=TRAIN.index // 20)
    model.save_model(tmp_path / "model.json")
    assert_scores_as(tmp_path, model, TEST[NUMBERS])


def test_a_folder_that_spark_wrote_a_booster_to(assert_scores_as, tmp_path, light):
    (tmp_path / "_SUCCESS").touch()
    light.booster_.save_model(tmp_path / "part-00000-1f0c-c000.txt")
    assert_scores_as(tmp_path, light, with_categories(TEST))


@pytest.mark.parametrize("signature", [b"", b"binf"])
def test_xgboost_s_oldest_format_is_named(signature):
    names = b"".join(
        struct.pack("<Q", len(name)) + name for name in (b"binary:logistic", b"gbtree")
    )
    data = signature + struct.pack("<fI128x", 0.5, 4) + names + bytes(200)
    with pytest.raises(ModelError, match="XGBoost's old binary format"):
        OnnxRegressor(model=data)


def test_stages_made_in_threads_leave_the_warning_filters(light):
    OnnxRegressor(model=light)  # The libraries add filters of their own when they are imported.
    before = list(warnings.filters)
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda _: OnnxRegressor(model=light), range(12)))
    assert warnings.filters == before


def test_only_the_importing_thread_is_silenced():
    with warnings.catch_warnings(record=True) as seen, ThreadPoolExecutor(1) as thread:
        warnings.simplefilter("always")
        with quietly():
            warnings.warn("made-up rows", stacklevel=1)
            thread.submit(warnings.warn, "the user's").result()
    assert [str(warning.message) for warning in seen] == ["the user's"]
