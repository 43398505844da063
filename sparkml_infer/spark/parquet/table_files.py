"""Listing the files of one snapshot of a table, where workers would read the same rows as Spark.

Spark counts the rows that it reads from each file, without reading their values. If a file's footer
has that number, then no deletion vector, filter or condition leaves any of its rows out. The values
are the same if the table is a bare scan whose columns have the same names in its files.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.errors import FastPathClosed
from sparkml_infer.inputs.columns import column
from sparkml_infer.spark.catalog import Table, delta_table_at, find_table
from sparkml_infer.spark.parquet.source import ParquetSource
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.paths import literal


class TableListing:
    """A row for each file that holds some of `rows`, with its partition values."""

    def __init__(self, source: ParquetSource, rows: DataFrame) -> None:
        spark = rows.sparkSession
        self._rows = rows
        self.partition_names: Sequence[str] = ()
        #: For an Iceberg table, the entry of each column in its current schema.
        self.iceberg_fields: Mapping[str, Any] | None = None
        if source.table and source.table.format == "iceberg":
            log = spark.read.load(f"{source.path}#metadata_log_entries", "iceberg")
            self.iceberg_fields = _iceberg_fields(log)
            return
        table = _table_of(spark, source)
        if source.is_named:  # Only a catalog adds filters and masks.
            _check_is_bare_scan(spark, table)
        if table.format == "iceberg":
            self.iceberg_fields = _iceberg_fields(spark.table(f"{table.name}.metadata_log_entries"))
        elif table.has_property("delta.columnMapping.mode", "id|name"):
            raise FastPathClosed("the table maps its columns to other names")
        elif table.format == "delta" or _is_plain_parquet(table):
            self.partition_names = table.partitions
        else:
            raise FastPathClosed(f"only Spark reads this {table.format} table")

    def select(self, partitions: Sequence[str]) -> DataFrame:
        file = [F.col("_metadata.file_path"), F.col("_metadata.file_size")]
        if self.iceberg_fields is not None:
            file = [F.col("_file"), F.lit(None).cast("long")]
        names = ["uri", "size", *(f"column{place}" for place in range(len(partitions)))]
        values = [*file, *map(column, partitions)]
        files = self._rows.select(*values).toDF(*names)
        counted = files.groupBy(*names).count()
        if self.iceberg_fields is not None:
            counted = counted.withColumn("uri", _as_uri("uri"))
        return counted.select("uri", "size", "count", *names[2:])


def _table_of(spark: SparkSession, source: ParquetSource) -> Table:
    if source.table and source.table.format == "delta":
        return delta_table_at(spark, spark_path(spark, source.path).qualified())
    if source.table:
        raise FastPathClosed(f"the log of {source.table} says which files count")
    table = find_table(spark, source.path)
    if table is None or table.is_view:
        raise FastPathClosed("only Spark reads a view")
    return table


def _is_plain_parquet(table: Table) -> bool:
    options = table.details.get("Storage Properties", "").strip("[]").split(", ")
    return table.format == "parquet" and set(options) <= {"", "serialization.format=1"}


def _check_is_bare_scan(spark: SparkSession, table: Table) -> None:
    (plans,) = spark.sql(f"EXPLAIN EXTENDED TABLE {table.name}").collect()
    optimised = plans[0].partition("== Optimized Logical Plan ==")[2].partition("\n== ")[0].strip()
    if not optimised.startswith("Relation") or "\n" in optimised:
        raise FastPathClosed("Spark filters or changes the rows of the table's files")


def _iceberg_fields(log: DataFrame) -> dict[str, Any]:
    (latest,) = log.select("file").tail(1)
    (text,) = log.sparkSession.read.text(literal(latest[0]), wholetext=True).collect()
    metadata = json.loads(text[0])
    (schema,) = (
        schema
        for schema in metadata["schemas"]
        if schema["schema-id"] == metadata["current-schema-id"]
    )
    return {field["name"]: field for field in schema["fields"]}


def _as_uri(name: str) -> Column:
    """Escape one of Iceberg's paths as Spark does its own. A local one may lack its scheme."""
    escaped = F.replace(F.col(name), F.lit("%"), F.lit("%25"))
    for sign in "#? ":
        escaped = F.replace(escaped, F.lit(sign), F.lit(f"%{ord(sign):02X}"))
    return F.regexp_replace(escaped, "^/", "file:/")
