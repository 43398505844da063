"""A command's input, once its reader's options are settled."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkml_infer.datasets.places import TABLE, DatasetLocation
from sparkml_infer.sessions import setting, slots
from sparkml_infer.spark.catalog import TRANSACTIONAL
from sparkml_infer.spark.parquet.source import ParquetSource
from sparkml_infer.spark.shipping import ship
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.paths import literal

Batches: TypeAlias = Iterable[pa.RecordBatch]

_MOST_COMMITS = 100
#: A stream would pass over files that are a week older than the newest.
_ANY_AGE = "100000d"


@dataclass
class ReadContext:
    """The state that a command's readers share. On leaving it, the session is as it was."""

    spark: SparkSession
    staging_dir: str | None
    streams: bool
    skip_lines: int
    #: Gives the names of the columns that the model reads.
    needed_columns: Callable[[], Sequence[str]]
    _before: dict[str, str | None] = field(default_factory=dict)

    def __enter__(self) -> "ReadContext":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            for key, value in self._before.items():
                if value is None:
                    self.spark.conf.unset(key)
                else:
                    self.spark.conf.set(key, value)
        except Exception:
            if failure is None:  # Otherwise Spark may be gone, and the first error says why.
                raise

    def set(self, settings: Mapping[str, str]) -> None:
        for key, value in settings.items():
            before = setting(self.spark, key)
            try:
                self.spark.conf.set(key, value)
            except PySparkException:  # A serverless session allows only a few.
                continue
            self._before.setdefault(key, before)

    def map(
        self,
        frame: DataFrame,
        function: Callable[[Path, Batches], Iterator[pa.RecordBatch]],
        schema: StructType | str,
    ) -> DataFrame:
        """Run `mapInArrow` on workers that may lack this package."""
        carried = ship([], self.spark, self.staging_dir).carry(function)

        def read_text(batches: Batches) -> Iterator[pa.RecordBatch]:
            results: Iterator[pa.RecordBatch] = carried(batches)
            return results

        return frame.mapInArrow(read_text, schema)


@dataclass(frozen=True)
class TextRows:
    """The rows of a format whose numbers may be strings."""

    schema: StructType
    #: Makes batches of those rows, on a worker, from the batches of the input's frame.
    parse: Callable[[Batches], Iterator[pa.RecordBatch]] | None
    #: Some values of each column of strings.
    samples: Mapping[str, Sequence[str]]
    #: {column: why its numbers would be rounded}
    inexact: Mapping[str, str] = field(default_factory=dict)
    #: The number of rows, where the input's frame has another.
    count: int | None = None


@dataclass(frozen=True)
class Input:
    place: DatasetLocation
    #: The rows as Spark's reader gives them.
    raw: DataFrame
    #: Makes the user's rows of that, or else what `text` parses.
    tidy: Callable[[DataFrame], DataFrame] = lambda frame: frame
    text: TextRows | None = None
    #: A likely cause, should the model's columns not be found.
    hint: str = ""
    #: The column for a model that is given none, which is left out of the output.
    content_column: str | None = None
    parquet: ParquetSource | None = None

    def batch(self) -> DataFrame:
        return self.tidy(self.raw)

    def stream(self) -> DataFrame:
        spark = self.raw.sparkSession
        place = self.place
        files = self.raw.inputFiles()
        at_once = max(slots(spark), len(files) // _MOST_COMMITS)
        options = {"maxfilespertrigger": str(at_once), "maxfileage": _ANY_AGE, **place.options}
        reader = spark.readStream.options(**options)
        if place.format == TABLE:
            return self.tidy(reader.table(place.location))
        if place.format not in TRANSACTIONAL:  # These refuse a schema.
            reader = reader.schema(self.raw.schema)
        location = place.location
        path = spark_path(spark, place.location)
        if literal(location) == location and path.names() is None:
            folder, name = posixpath.split(location)  # A stream takes one file only as a pattern.
            location = posixpath.join(folder, f"{name[:-1]}[{name[-1]}]")
        return self.tidy(reader.load(location, place.format))
