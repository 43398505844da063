"""What a report counts."""

from decimal import Decimal

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql.types import DecimalType

from sparkml_infer import (
    DeviceError,
    Histogram,
    OnnxClassifier,
    OnnxTransformer,
    ParamError,
    SchemaError,
    ScoringReport,
    StatsType,
)
from sparkml_infer.monitoring.measurements import Distribution
from tests.support import models, pictures, texts
from tests.support.reports import report_of
from tests.support.tables import (
    BINARY,
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    NAN,
    STRING,
    VECTOR,
    array,
    frame_of,
)

INF = float("inf")


def counted(role, values, null_rows=0, null_elements=0):
    histogram = Histogram.of(StatsType.ACTIVATIONS, values, bins=4)
    return Distribution(role, histogram, null_rows, null_elements)


@pytest.fixture
def profile(spark):
    def run(model, columns, kind=OnnxTransformer, asked=None, **params):
        stage = kind(model=model, **params)
        return stage.profile(frame_of(spark, **columns), bins=4, **asked or {})

    return run


def test_rows_and_reasons(profile):
    values = [0.0, 1.0, 1.9, None, 2.5, -1e-9, 7.0, None, 2.0]
    report = profile(models.lookup(), {"x": (DOUBLE, values)})
    assert (report.rows, report.rows_scored, report.rows_null, report.rows_invalid) == (9, 3, 2, 4)
    assert [reason.rows for reason in report.reasons] == [3, 2, 1]
    assert "takes whole numbers" in report.reasons[0].text
    assert report.reasons[1].text == "Column 'x' holds a null."
    assert report.distributions == {
        "x": counted("input", [value for value in values if value is not None], null_rows=2),
        "y": counted("output", [10, 20, 30], null_rows=6),
    }
    assert ScoringReport.from_json(report.to_json()) == report
    assert str(report).startswith("9 rows: 3 scored, 2 null, 4 invalid\n  3: Column 'x' holds")


def test_joined_columns_are_counted_as_they_come(profile):
    columns = {
        "a.b": (INT, [1, None, 3]),
        "a`b": (INT, [5, 5, 5]),
        "f1": (INT, [None, None, None]),
        "f2": (INT, [0, 8, 2]),
        "flag": (BOOL, [True, False, None]),
        "price": (DecimalType(5, 2), [Decimal("0.10"), None, Decimal("9.99")]),
        "wild": (FLOAT, [NAN, -INF, 1.0]),
    }
    report = profile(models.row_sum(shape="[N,7]"), columns, inputCols=list(columns), fillNulls=0)
    assert report.distributions == {
        "a.b": counted("input", [1, 3], 1),
        "a`b": counted("input", [5, 5, 5]),
        "f1": counted("input", [], 3),
        "f2": counted("input", [0, 8, 2]),
        "flag": counted("input", [1, 0], 1),
        "price": counted("input", [0.1, 9.99], 1),
        "wild": counted("input", [NAN, -INF, 1]),
        "y": counted("output", [NAN, -INF, np.float32(20.99)]),
    }


def test_narrow_arrays_are_counted_by_position(profile):
    rows = [[[1.0], [10.0]], [[2.0], [None]], None, [[9.0]], [[3.0], [30.0]]]
    report = profile(models.scale(2.0, "[N,2,1]"), {"x": (array(FLOAT, 2), rows)})
    assert report.distributions == {
        "x[0]": counted("input", [1, 2, 3], 2),
        "x[1]": counted("input", [10, 30], 2, null_elements=1),
        "y[0]": counted("output", [2, 6], 3),
        "y[1]": counted("output", [20, 60], 3),
    }


@pytest.mark.parametrize(("width", "histograms"), [(64, 65), (65, 2), (100_000, 2)])
def test_vectors_count_the_zeros_that_they_leave_out(profile, width, histograms):
    rows = [Vectors.sparse(width, {1: 4.0}), None, Vectors.dense([2.0] * width)]
    report = profile(models.row_sum(shape=f"[N,{width}]"), {"x": (VECTOR, rows)})
    assert len(report.histograms) == histograms
    assert list(report.not_covered) == ["x"] * (width > 64)
    if width > 64:
        values = [4, *[0] * (width - 1), *[2] * width]
        assert report.distributions["x"] == counted("input", values, 1)
    else:
        assert report.distributions["x[0]"] == counted("input", [0, 2], 1)
        assert report.distributions["x[1]"] == counted("input", [4, 2], 1)


@pytest.mark.parametrize(("pad", "share"), [(None, 0), (0, 3 / 8)])
def test_rows_of_any_length_and_their_padding(profile, pad, share):
    rows = [[1], [2, 3, 4, 5], [6, None], None]
    report = profile(models.identity("int64", "[N,L]"), {"x": (array(LONG), rows)}, padValue=pad)
    assert report.padding_share == share
    assert report.distributions == {
        "x": counted("input", [1, 2, 3, 4, 5, 6], 1, null_elements=1),
        "y": counted("output", [1, 2, 3, 4, 5], 2),
    }


def test_filler_rows_are_padding_and_are_not_counted(profile):
    report = profile(models.scale(2.0, "[8]"), {"x": (FLOAT, list(map(float, range(21))))})
    assert (report.padding_share, report.partitions[0].batches) == (3 / 24, 3)
    assert report.distributions["y"] == counted("output", range(0, 42, 2))


def test_text_and_images_have_only_their_results_counted(profile, tmp_path):
    folder = texts.save(tmp_path, texts.masked_sum("[N,6]"))
    report = profile(folder, {"text": (STRING, ["a", "a b c d e f", None])}, inputCol="text")
    assert (report.rows_scored, report.rows_truncated, report.padding_share) == (2, 1, 3 / 12)
    assert list(report.histograms) == ["logits[0]", "logits[1]"]

    picture = pictures.noise(4, 6)
    files = {"x": (BINARY, [pictures.encoded(picture), b"<html>", b"no image"])}
    report = profile(pictures.pixels(), files, imageConfig=pictures.UNCHANGED)
    assert [reason.rows for reason in report.reasons] == [2]
    assert report.distributions == {"y": counted("output", picture, 2)}
    assert "Not covered: 'x'. It holds pictures." in str(report)


@pytest.mark.parametrize(
    ("kind", "params", "names"),
    [
        (OnnxTransformer, {}, ["probabilities[0]", "probabilities[1]"]),
        (
            OnnxClassifier,
            {"topK": 1, "scoreType": "probabilities", "errorCol": "why", "handleInvalid": "skip"},
            ["probability[0]", "probability[1]", "prediction", "topK.score"],
        ),
    ],
)
def test_classifier_with_text_labels(profile, kind, params, names):
    columns = {"x": (array(FLOAT), [[1.0, 3.0], None, [2.0, 2.0]])}
    report = profile(models.zip_map_classifier(["no", "yes"]), columns, kind, **params)
    assert list(report.histograms) == ["x[0]", "x[1]", *names]
    assert report.distributions[names[1]] == counted("output", [0.75, 0.5], 1)


def test_inner_tensors_and_weights(profile):
    body = "hidden = Mul(x, age) y = Relu(hidden)"
    model = models.model("(float[N] x) => (float[N] y)", body, age=[-2.0])
    asked = {"tensors": ["hidden"], "weights": True}
    report = profile(model, {"age": (FLOAT, [1.0, -3.0])}, asked=asked, inputCol="age")
    assert report.distributions == {
        "age": counted("input", [1, -3]),
        "y": counted("output", [0, 6]),
        "hidden": counted("tensor", [-2, 6]),
        "age (2)": Distribution("weight", Histogram(StatsType.PARAMETERS, -2, -2, [1])),
    }


def test_baseline_gives_the_edges(spark):
    stage = OnnxTransformer(model=models.scale(2.0, "[N]"))
    baseline = stage.profile(frame_of(spark, x=(FLOAT, [0.0, 1.0, 4.0])), bins=2)
    report = stage.profile(frame_of(spark, x=(FLOAT, [-1.0, 4.0, 5.0, 6.0])), baseline)
    assert report.histograms["x"] == Histogram(
        StatsType.ACTIVATIONS, 0, 4, [0, 1], below=1, above=2
    )
    indices = report.compare(baseline)
    assert indices["x"] == indices["y"] > 1
    assert "Baseline, 3 rows" in report._repr_html_()


def test_frame_that_has_the_result_columns(spark):
    stage = OnnxClassifier(model=models.logits(2), errorCol="why")
    frame = frame_of(spark, x=(array(FLOAT), [[1.0, 2.0], [4.0, 3.0], None, [5.0]]))
    plain, scored = stage.profile(frame), stage.profile(stage.transform(frame))
    assert (scored.distributions, scored.categories) == (plain.distributions, plain.categories)
    assert (scored.rows_scored, scored.rows_null, scored.rows_invalid) == (2, 1, 1)


def test_no_rows(profile):
    report = profile(models.scale(2.0, "[N]"), {"x": (FLOAT, [])})
    assert (report.rows, report.partitions, report.histograms["y"].total) == (0, (), 0)
    assert "There were no rows" in report.to_html()


@pytest.mark.parametrize(
    ("asked", "error", "cause"),
    [
        ({"bins": 0}, ParamError, "bins must be"),
        ({"bins": 10_001}, ParamError, "at most 10,000"),
        ({"tensors": "z"}, ParamError, "tensors must be a list"),
        ({"tensors": ["zz"]}, SchemaError, "no output 'zz'"),
        ({"baseline": "report.json"}, ParamError, "ScoringReport.load"),
        ({"baseline": report_of({"other": [1]})}, ParamError, "none of this stage's columns"),
    ],
)
def test_bad_arguments_start_no_job(spark, asked, error, cause):
    frame = spark.range(1).selectExpr("array(float(raise_error('ran'))) as x")
    with pytest.raises(error, match=cause):
        OnnxTransformer(model=models.logits(2)).profile(frame, **asked)


def test_stream_is_refused(spark):
    stream = spark.readStream.format("rate").load()
    with pytest.raises(ParamError, match="foreachBatch"):
        OnnxTransformer(model=models.lookup(), inputCol="value").profile(stream)


def test_failed_device_is_raised_as_itself(profile):
    with pytest.raises(DeviceError, match="cuda:99"):
        profile(models.lookup(), {"x": (LONG, [1])}, device="cuda:99")
