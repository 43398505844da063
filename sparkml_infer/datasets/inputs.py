"""A command's input, once its reader's options are settled."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.places import TABLE, Place
from sparkml_infer.datasets.tables import TRANSACTIONAL
from sparkml_infer.spark.listing import literal
from sparkml_infer.spark.names import scratch_name
from sparkml_infer.spark.sessions import slots
from sparkml_infer.spark.storage import spark_path

_MOST_COMMITS = 100
#: A stream would pass over files that are a week older than the newest.
_ANY_AGE = "100000d"


@dataclass(frozen=True)
class Input:
    place: Place
    #: As Spark's reader gives it.
    raw: DataFrame
    #: Makes the user's rows and columns of that.
    tidy: Callable[[DataFrame], DataFrame] = lambda frame: frame
    #: Its numbers may be strings.
    is_text: bool = False
    #: A likely cause, should the model's columns not be found.
    doubt: str = ""
    #: The tasks to spread the rows over, where Spark cannot split the files.
    tasks: int | None = None
    #: The column for a model that is given none, which is left out of the output.
    content_column: str | None = None
    #: Whether transformParquet would read the same.
    is_plain_parquet: bool = False

    def batch(self) -> DataFrame:
        frame = self.tidy(self.raw)
        if self.tasks is None:
            return frame
        position = scratch_name()
        numbered = frame.withColumn(position, F.monotonically_increasing_id())
        spread = numbered.repartitionByRange(self.tasks, position)
        return spread.sortWithinPartitions(position).drop(position)

    def stream(self) -> DataFrame:
        spark, place, files = self.raw.sparkSession, self.place, self.raw.inputFiles()
        at_once = max(slots(spark), len(files) // _MOST_COMMITS)
        options = {"maxfilespertrigger": str(at_once), "maxfileage": _ANY_AGE, **place.options}
        reader = spark.readStream.options(**options)
        if place.format == TABLE:
            return self.tidy(reader.table(place.location))
        if place.format not in TRANSACTIONAL:  # These refuse a schema.
            reader = reader.schema(self.raw.schema)
        location, path = place.location, spark_path(spark, place.location)
        if literal(location) == location and path.names() is None:
            folder, name = posixpath.split(location)  # A stream takes one file only as a pattern.
            location = posixpath.join(folder, f"{name[:-1]}[{name[-1]}]")
        return self.tidy(reader.load(location, place.format))
