"""The drift of categories, labels and texts, as real models read them."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkml_infer import OnnxClassifier, OnnxTransformer, ScoringReport
from tests.support import texts
from tests.support.tables import STRING, frame_of

pytestmark = pytest.mark.only_on("local")

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "city": rng.choice(["Lyon", "Graz", "Turku"], 600, p=[0.6, 0.3, 0.1]),
        "plan": rng.choice([10, 20, 30], 600),
        "note": rng.choice(["very good", "bad", "not so good"], 600),
    }
)
LABELS = np.where(ROWS.city == "Lyon", "stays", "leaves")


def pipeline():
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city", "plan"]), (TfidfVectorizer(), "note")
    )
    return make_pipeline(steps, LogisticRegression()).fit(ROWS, LABELS)


def exported_pipeline():
    skl2onnx = pytest.importorskip("skl2onnx")
    return skl2onnx.to_onnx(pipeline(), ROWS[:1])


def catboost():
    library = pytest.importorskip("catboost")
    model = library.CatBoostClassifier(iterations=5, verbose=0, allow_writing_files=False)
    return model.fit(ROWS, LABELS, cat_features=["city", "plan"], text_features=["note"])


@pytest.mark.parametrize(
    ("make_model", "numbered", "unseen"),
    [(pipeline, ["plan"], 600), (exported_pipeline, [], 600), (catboost, ["plan"], 0)],
)
def test_categories_labels_and_texts(spark, make_model, numbered, unseen):
    stage = OnnxClassifier(model=make_model(), locale="C")
    frame = spark.createDataFrame(list(ROWS.itertuples(index=False)), list(ROWS))
    baseline = ScoringReport.from_json(stage.profile(frame).to_json())
    assert list(baseline.categories) == ["city", *numbered, "prediction", "predictedLabel"]
    assert baseline.categories["city"].counts == ROWS.city.value_counts().to_dict()
    assert set(baseline.categories["predictedLabel"].counts) == {"stays", "leaves"}
    assert baseline.text_lengths["note"].histogram.max_value == len("not so good")
    assert ("plan" in baseline.histograms, baseline.not_covered) == (True, {})

    changed = frame.withColumns({"city": F.upper("city"), "note": F.repeat("note", 2)})
    report = stage.profile(changed)
    indices = report.compare(baseline)
    assert min(indices["city"], indices["note"], indices["predictedLabel"]) > 1
    assert indices["plan"] == 0
    assert report.categories["city"].unseen == unseen


@pytest.mark.parametrize("null", ["string", "void"])
def test_text_that_becomes_null(spark, tmp_path, null):
    stage = OnnxTransformer(model=texts.save(tmp_path, texts.masked_sum("[N,6]")), inputCol="text")
    frame = frame_of(spark, text=(STRING, ["a", "a é", None]))
    baseline = stage.profile(frame)
    lengths = baseline.text_lengths["text"]
    assert (lengths.histogram.min_value, lengths.histogram.max_value, lengths.null_rows) == (
        1,
        3,
        1,
    )
    emptied = frame.withColumn("text", F.lit(None).cast(null))
    assert stage.profile(emptied, baseline).compare(baseline)["text"] > 1
