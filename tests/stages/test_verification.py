import numpy as np
import pytest

from sparkml_infer import OnnxClassifier, OnnxRegressor, OnnxTransformer, ParamError
from tests.support import models
from tests.support.customers import NUMBERS, TEST, TRAIN, TWO, WORDS, columns_of, with_categories
from tests.support.tables import FLOAT, VECTOR, array, frame_of


@pytest.fixture
def numbers(spark):
    return frame_of(spark, x=(array(FLOAT), [[1.0, 2.0], None, [3.0, 400.0], [5.0, 6.0]]))


def test_a_function_is_given_the_rows_that_were_scored(numbers):
    stage = OnnxTransformer(model=models.scale(2.0, "[N,2]"))
    found = stage.verify(numbers, lambda rows: np.stack(rows["x"]) * 2)
    assert (found.ok, found.rows, found.rows_differing, found.largest_difference) == (True, 3, 0, 0)
    assert "All 3 rows agree" in str(found)
    assert "1 more got no result, such as: Column 'x' holds a null" in str(found)
    assert stage.verify(numbers, lambda rows: rows["x"] * 2, rows=1).rows == 1


def test_differences_are_relative_above_one_and_the_worst_come_first(numbers):
    stage = OnnxRegressor(model=models.row_sum(shape="[N,2]"))
    found = stage.verify(numbers, lambda rows: [3.3, 403.001, 22.0])
    assert (found.ok, found.rows_differing, found.largest_difference) == (False, 2, 0.5)
    assert found.examples[0] == {
        "inputs": {"x": [5.0, 6.0]},
        "stage": {"prediction": 11.0},
        "reference": {"prediction": 22.0},
    }
    assert str(found).startswith("2 of 3 rows differ")
    assert stage.verify(numbers, lambda rows: [3.3, 403.0, 22.0], tolerance=0.6).ok
    assert stage.verify(numbers, lambda rows: [np.nan, 403.0, 11.0]).rows_differing == 1


def test_nothing_compared_is_not_ok_and_a_wrong_reference_is_an_error(numbers):
    stage = OnnxRegressor(model=models.row_sum(shape="[N,2]"))
    assert not stage.verify(numbers.where("x is null"), len).ok
    for reference, message in [
        (lambda rows: [1.0], "gave 1 results for 3 rows"),
        (lambda rows: np.ones((3, 2)), "cannot be compared"),
        (3, "reference must be"),
    ]:
        with pytest.raises(ParamError, match=message):
            stage.verify(numbers, reference)


def test_a_native_stage_agrees_with_its_model_and_with_no_other(spark):
    lightgbm, frame = pytest.importorskip("lightgbm"), frame_of(spark, **columns_of(TEST))
    model, other = (
        lightgbm.LGBMClassifier(n_estimators=count, verbose=-1).fit(with_categories(TRAIN), WORDS)
        for count in (5, 6)
    )
    stage = OnnxClassifier(model=model, classes=["stays", "pauses", "leaves"])

    def of_rows(method):
        return lambda rows: method(with_categories(rows)[list(TRAIN)])

    for reference in (model, model.booster_, of_rows(model.predict)):
        assert stage.verify(frame, reference, tolerance=1e-12).ok
    assert OnnxClassifier(model=model).verify(frame, of_rows(model.predict_proba)).ok
    assert OnnxTransformer(model=model).verify(frame, model).ok
    assert stage.verify(frame, other).rows_differing == len(TEST)


def test_an_export_that_takes_the_codes_of_categories(spark):
    lightgbm, onnxmltools = pytest.importorskip("lightgbm"), pytest.importorskip("onnxmltools")
    train, test = (with_categories(frame)[["city"]] for frame in (TRAIN, TEST))
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(train, TWO)
    types = [("city", onnxmltools.convert.common.data_types.FloatTensorType([None, 1]))]
    stage = OnnxClassifier(model=onnxmltools.convert_lightgbm(model, initial_types=types))
    frame = frame_of(spark, city=(FLOAT, test["city"].cat.codes.astype(float).tolist()))
    assert stage.verify(frame, model).ok


def test_an_export_that_rounds_timestamps_is_found_out(spark):
    lightgbm, onnxmltools = pytest.importorskip("lightgbm"), pytest.importorskip("onnxmltools")
    from pyspark.ml.linalg import Vectors

    def exported(names):
        model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(TRAIN[names], TWO)
        types = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, len(names)]))]
        return model, onnxmltools.convert_lightgbm(model, initial_types=types)

    model, export = exported(NUMBERS)
    stage = OnnxClassifier(model=export, inputCols=NUMBERS, fillNulls=float("nan"))
    frame = frame_of(spark, **columns_of(TEST))
    got = np.array([row.probability for row in stage.transform(frame).collect()])
    gaps = abs(got - model.predict_proba(TEST[NUMBERS])).max(axis=1)
    found = stage.verify(frame, model)
    assert found.rows_differing == (gaps > 1e-5).sum() > 0
    assert found.largest_difference == pytest.approx(gaps.max())

    model, export = exported(["income", "visits"])
    vectors = frame_of(
        spark, x=(VECTOR, list(map(Vectors.dense, TEST[["income", "visits"]].values)))
    )
    assert OnnxClassifier(model=export).verify(vectors, model).ok
