"""Case 35: more text or images in a partition than one Arrow batch can hold."""

import pytest
from pyspark.sql import functions as F

from sparkml_infer import OnnxTransformer
from sparkml_infer.spark import frames
from sparkml_infer.spark.frames import MAX_BYTES, MAX_RECORDS
from tests.support import texts
from tests.support.pictures import encoded, noise, pixels

ROWS, ROW_BYTES = 1100, 2 << 20


@pytest.fixture
def few_rows_if_advised(spark):
    if not spark.conf.isModifiable(MAX_BYTES):
        spark.conf.set(MAX_RECORDS, 32)
    yield
    spark.conf.unset(MAX_RECORDS)


def test_spark_that_counts_only_rows_gets_one_warning(spark, tmp_path, caplog):
    frames._warn_once.cache_clear()
    stage = OnnxTransformer(model=texts.save(tmp_path, texts.masked_sum()), inputCol="text")
    for _ in range(2):
        stage.transform(spark.sql("select 'a' text"))
    assert caplog.text.count(MAX_RECORDS) == (0 if spark.conf.isModifiable(MAX_BYTES) else 1)


@pytest.mark.slow
def test_over_2_gb_of_text(spark, transport, tmp_path, few_rows_if_advised):
    text = F.concat(F.repeat(F.lit("a "), ROW_BYTES // 2), "id")
    frame = spark.range(ROWS, numPartitions=1).select(text.alias("text"))
    model = texts.save(tmp_path, texts.masked_sum())
    stage = OnnxTransformer(model=model, inputCol="text", maxLength=9, transport=transport)
    assert stage.transform(frame).groupBy("logits").count().collect() == [([33, 9], ROWS)]


@pytest.mark.slow
def test_over_2_gb_of_images(spark, transport, tmp_path, few_rows_if_advised):
    photo = encoded(noise(837, 837), "BMP")
    assert len(photo) > ROW_BYTES
    frame = spark.range(ROWS, numPartitions=1)
    frame = frame.select(F.concat(F.lit(photo), frame.id.cast("string").cast("binary")).alias("x"))
    stage = OnnxTransformer(model=pixels("[N,2,2,3]"), imageConfig={}, transport=transport)
    assert [row[1] for row in stage.transform(frame).groupBy("y").count().collect()] == [ROWS]
