"""Chunks against the same chunks as rows, and entities against transformers' pipeline."""

import functools
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.contenders import Contender
from benchmarks.session import CORES
from benchmarks.speed import in_turns
from benchmarks.text import Text, load, tensors
from sparkml_infer import OnnxEntityExtractor
from tests.support.pretrained import paragraphs

TAGGER = "dslim/bert-base-NER"
DOCUMENTS, PARAGRAPHS_IN_A_DOCUMENT, SENTENCES = 20, 60, 120
PIPELINE_BATCH_SIZES = (1, 4, 16)

Score = Callable[[DataFrame], DataFrame]


def report_chunks(spark: SparkSession, rounds: int) -> None:
    workload, prose, size = Text(), paragraphs(), PARAGRAPHS_IN_A_DOCUMENT
    documents = ["\n\n".join(np.roll(prose, -n * size)[:size]) for n in range(DOCUMENTS // CORES)]
    with tempfile.TemporaryDirectory() as scratch:
        model = workload.write_model(Path(scratch))
        in_chunks, as_rows = workload.stage(model, chunksCol="chunks"), workload.stage(model)
        whole = for_each_core(documents, Path(scratch, "documents"))
        found = in_chunks.transform(spark.createDataFrame([[d] for d in documents], ["text"]))
        chunks = [chunk for row in found.collect() for chunk in row.chunks]
        rows = for_each_core([chunk.text for chunk in chunks], Path(scratch, "chunks"))
        alone = {
            r.text: r.embedding for r in as_rows.transform(spark.read.parquet(str(rows))).collect()
        }
        np.testing.assert_allclose(
            [c.embedding for c in chunks], [alone[c.text] for c in chunks], atol=1e-5
        )
        tokens = (
            tensors(load(model), [chunk.text for chunk in chunks])["attention_mask"].sum() * CORES
        )
        print(f"\nchunks: {DOCUMENTS} documents, {tokens:,} tokens, warm, median of {rounds}")
        jobs = {"as rows": (as_rows.transform, rows), "chunksCol": (in_chunks.transform, whole)}
        race(spark, jobs, rounds, tokens, "tokens")


def report_entities(spark: SparkSession, rounds: int) -> None:
    print(f"\nentities: {SENTENCES} paragraphs, warm, median of {rounds}")
    stage = OnnxEntityExtractor(model=f"hf://{TAGGER}", inputCol="text", device="cpu")
    texts = np.random.default_rng(0).permutation(paragraphs())[: SENTENCES // CORES].tolist()
    scorers = {f"peer, batch {size}": with_pipeline(size) for size in PIPELINE_BATCH_SIZES}
    scorers["OnnxEntityExtractor"] = stage.transform
    with tempfile.TemporaryDirectory() as scratch:
        data = for_each_core(texts, Path(scratch, "texts"))
        found = [
            {
                row.text: [(e.label, e.start, e.end) for e in row.entities]
                for row in score(spark.read.parquet(str(data))).collect()
            }
            for score in scorers.values()
        ]
        assert all(each == found[0] for each in found)
        scorers["precision=int8"] = stage.copy({stage.precision: "int8"}).transform
        scorers["precision=int8"](spark.read.parquet(str(data))).collect()  # It is converted once.
        race(
            spark,
            {name: (score, data) for name, score in scorers.items()},
            rounds,
            SENTENCES,
            "rows",
        )


def for_each_core(texts: list[str], folder: Path) -> Path:
    """Equal files, so that no core finishes early."""
    folder.mkdir()
    for core in range(CORES):
        pq.write_table(pa.table({"text": texts}), folder / f"{core}.parquet")
    return folder


def race(
    spark: SparkSession, jobs: Mapping[str, tuple[Score, Path]], rounds: int, amount: int, unit: str
) -> None:
    def timer(name: str, score: Score, data: Path) -> Callable[[], float]:
        contender = Contender(name, spark, lambda: lambda path: score(spark.read.parquet(path)))
        return partial(contender.time_once, data)

    seconds = in_turns({name: timer(name, *job) for name, job in jobs.items()}, rounds)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    peer = min(median for name, median in medians.items() if name.startswith(("peer", "as rows")))
    for name, median in medians.items():
        print(
            f"  {name:<22}{amount / median:>10,.1f} {unit}/s  {peer / median:5.2f}x the best peer"
        )


@functools.cache
def cached_pipeline():
    import torch
    import transformers

    torch.set_num_threads(1)
    return transformers.pipeline(
        "token-classification", TAGGER, aggregation_strategy="first", stride=32
    )


def with_pipeline(batch_size: int) -> Score:
    """Its batches are sorted by length, which spares it most padding."""

    @F.pandas_udf("array<struct<label: string, start: int, end: int, score: double>>")
    def extract(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        for texts in batches:
            ordered = texts.iloc[np.argsort(texts.str.len().to_numpy())]
            rows = [
                [
                    {
                        "label": e["entity_group"],
                        "start": e["start"],
                        "end": e["end"],
                        "score": float(e["score"]),
                    }
                    for e in row
                ]
                for row in cached_pipeline()(ordered.tolist(), batch_size=batch_size)
            ]
            yield pd.Series(rows, ordered.index).sort_index()

    return lambda frame: frame.withColumn("entities", extract("text"))
