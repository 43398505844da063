"""Neural models as their libraries hold them, against those libraries in Spark's own UDFs."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType

from benchmarks.contenders import Contender
from benchmarks.files import fastest, once, scratch, with_sparks_writer
from benchmarks.long_texts import Score, for_each_core, race
from benchmarks.pipelines import results
from benchmarks.session import CORES
from benchmarks.speed import in_turns
from benchmarks.text import ORIGINAL
from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxRegressor
from sparkml_infer.spark.transports import COLUMNAR_INPUT
from tests.support.pretrained import MINILM, paragraphs

FEATURES = [f"n{place}" for place in range(30)]
MODULE_ROWS = 3_000_000
ENTAILMENT = "facebook/bart-large-mnli"
LABELS = ["syntax", "classes", "exceptions", "numbers", "debugging"]
COPIES = 10


def report_module(spark: SparkSession, rounds: int) -> None:
    from torch import nn

    print(f"\nmodule, files to files: {MODULE_ROWS:,} rows, warm, median of {rounds}")
    layers = nn.Linear(len(FEATURES), 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
    module = nn.Sequential(*layers, nn.Linear(64, 1)).eval()
    stage = OnnxRegressor(model=module, inputCols=FEATURES, predictionCol="y", device="cpu")

    def make_predict() -> Callable[[np.ndarray], np.ndarray]:
        import torch

        torch.set_num_threads(1)
        return torch.no_grad()(lambda rows: module(torch.tensor(rows)).numpy()[:, 0])

    def peer(size: int) -> Contender:
        udf = predict_batch_udf(make_predict, return_type=FloatType(), batch_size=size)
        result = udf(F.struct(*FEATURES)).alias("y")
        faster = {COLUMNAR_INPUT: "false"} if spark.conf.isModifiable(COLUMNAR_INPUT) else {}
        return Contender(
            "peer",
            spark,
            lambda: lambda data: spark.read.parquet(data).select("id", result),
            faster,
        )

    def our_job(data: Path, output: Path) -> float:
        start = time.perf_counter()
        stage.scoreParquet(spark, data, output, keepCols=["id"])
        return time.perf_counter() - start

    with scratch() as folder:
        data = write_features(folder / "data", MODULE_ROWS)
        few = write_features(folder / "few", MODULE_ROWS // 10)
        sizes = (1024, 4096, 10_000)
        jobs = {f"batch {size}": partial(with_sparks_writer, peer(size), False) for size in sizes}
        jobs = {"peer": fastest(jobs, few, folder / "output"), "scoreParquet": our_job}
        np.testing.assert_allclose(*(results(job, few, folder) for job in jobs.values()), atol=1e-5)
        timers = {name: partial(once, job, data, folder / "output") for name, job in jobs.items()}
        medians = {name: statistics.median(s) for name, s in in_turns(timers, rounds).items()}
    for name, median in medians.items():
        print(
            f"  {name:<22}{MODULE_ROWS / median:>10,.0f} rows/s  {medians['peer'] / median:5.1f}x"
        )


def write_features(folder: Path, count: int) -> Path:
    folder.mkdir()
    for part, ids in enumerate(np.array_split(np.arange(count), CORES)):
        values = np.random.default_rng(part).standard_normal((len(FEATURES), len(ids)), np.float32)
        table = pa.table({"id": ids, **dict(zip(FEATURES, values, strict=True))})
        pq.write_table(
            table, folder / f"{part}.parquet", use_dictionary=False, row_group_size=100_000
        )
    return folder


def report_sentences(spark: SparkSession, rounds: int) -> None:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(ORIGINAL, device="cpu")
    stage = OnnxEmbedder(model=model, inputCol="text", outputCol="y", device="cpu")
    peers = {f"peer, batch {size}": with_udf(partial(encode, size)) for size in (8, 16, 32)}
    race_on_texts(spark, "sentences", peers | {"OnnxEmbedder": stage.transform}, 600, rounds)


def report_zero_shot(spark: SparkSession, rounds: int) -> None:
    stage = OnnxClassifier(
        model=f"hf://{ENTAILMENT}",
        inputCol="text",
        candidateLabels=LABELS,
        probabilityCol="y",
        device="cpu",
    )
    peers = {f"peer, batch {size}": with_udf(partial(classify, size)) for size in (1, 5)}
    race_on_texts(spark, "zero-shot", peers | {"candidateLabels": stage.transform}, 8, rounds)


def report_copies(spark: SparkSession, rounds: int) -> None:
    """Both sides have the same lengths, since spaces at the end make no tokens."""
    texts = some_paragraphs(200)
    distinct = [text + " " * copy for copy in range(COPIES) for text in texts]
    score = OnnxEmbedder(model=MINILM, inputCol="text", device="cpu").transform
    print(f"\ncopies: {len(distinct) * CORES:,} texts, warm, median of {rounds}")
    with scratch() as folder:
        jobs = {
            "peer: all distinct": (score, for_each_core(distinct, folder / "distinct")),
            f"each {COPIES} times": (score, for_each_core(texts * COPIES, folder / "copies")),
        }
        score(spark.read.parquet(str(folder / "copies"))).collect()
        race(spark, jobs, rounds, len(distinct) * CORES, "rows")


def some_paragraphs(count: int) -> list[str]:
    return np.random.default_rng(0).permutation(paragraphs())[:count].tolist()


def race_on_texts(
    spark: SparkSession, name: str, scorers: dict[str, Score], per_core: int, rounds: int
) -> None:
    print(f"\n{name}: {per_core * CORES:,} paragraphs, warm, median of {rounds}")
    with scratch() as folder:
        data = for_each_core(some_paragraphs(per_core), folder / "texts")
        first, *others = (
            [list(row.y) for row in score(spark.read.parquet(str(data))).collect()]
            for score in scorers.values()
        )
        for other in others:
            np.testing.assert_allclose(other, first, atol=1e-4)
        jobs = {name: (score, data) for name, score in scorers.items()}
        race(spark, jobs, rounds, per_core * CORES, "rows")


def with_udf(predict: Callable[[list[str]], list]) -> Score:
    @F.pandas_udf("array<float>")
    def udf(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        for texts in batches:
            yield pd.Series(predict(texts.tolist()))

    return lambda frame: frame.withColumn("y", udf("text"))


@functools.cache
def cached_model(name: str):
    import sentence_transformers
    import torch
    import transformers

    torch.set_num_threads(1)
    if name == ENTAILMENT:
        return transformers.pipeline("zero-shot-classification", name)
    return sentence_transformers.SentenceTransformer(name, device="cpu")


def encode(batch_size: int, texts: list[str]) -> list:
    return list(cached_model(ORIGINAL).encode(texts, batch_size=batch_size))


def classify(batch_size: int, texts: list[str]) -> list:
    rows = cached_model(ENTAILMENT)(texts, LABELS, batch_size=batch_size)
    return [[row["scores"][row["labels"].index(label)] for label in LABELS] for row in rows]


NEURAL = {
    "module": report_module,
    "sentences": report_sentences,
    "zero-shot": report_zero_shot,
    "copies": report_copies,
}
