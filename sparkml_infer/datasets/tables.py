"""Catalog tables as outputs."""

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.places import TRANSACTIONAL
from sparkml_infer.errors import DataError, shortened
from sparkml_infer.inputs.columns import quoted


@dataclass(frozen=True)
class Table:
    #: Its catalog, any namespaces and its own name.
    parts: tuple[str, ...]
    provider: str | None = None
    location: str | None = None
    is_view: bool = False

    @property
    def name(self) -> str:
        """The table's name, quoted for SQL."""
        return ".".join(map(quoted, filter(None, self.parts)))

    def sibling(self, role: str) -> "Table":
        return Table((*self.parts[:-1], f"sparkml_infer_{role}_{uuid.uuid4().hex}"))


def find_table(spark: SparkSession, name: str) -> Table | None:
    if not spark.catalog.tableExists(name):
        return None
    known = spark.catalog.getTable(name)
    table = Table((known.catalog or "", *(known.namespace or ()), known.name))
    if known.isTemporary or known.tableType == "VIEW":
        return replace(table, is_view=True)
    lines = spark.sql(f"DESCRIBE TABLE EXTENDED {table.name}").collect()
    details = {line[0]: line[1] for line in lines}  # They follow the columns, and so win.
    return replace(table, provider=details.get("Provider"), location=details.get("Location"))


def table_location(spark: SparkSession, name: str) -> str | None:
    table = find_table(spark, name)
    if not table:
        return None
    return table.location


def locations_under_view(spark: SparkSession, name: str) -> list[str]:
    """Return the folders of those tables of a view that show no input files, such as Iceberg's."""
    view = find_table(spark, name)
    if view is None or not view.is_view:
        return []
    (plan,) = spark.sql(f"EXPLAIN EXTENDED TABLE {view.name}").collect()
    names = set(re.findall(r"RelationV2\[.*\] (\w+(?:\.\w+)+)", plan[0]))
    return list(filter(None, (table_location(spark, name) for name in names)))


def write_table(
    frame: DataFrame,
    name: str,
    options: Mapping[str, str],
    overwrite: bool,
    check_earlier: Callable[[], None],
) -> None:
    """Write a new table, or replace one. `check_earlier` is called just before it gives way."""
    spark = frame.sparkSession
    writer = frame.write.options(**options)
    earlier = None
    if overwrite:
        earlier = find_table(spark, name)
    if earlier is None:
        writer.saveAsTable(name)
        return
    if str(earlier.provider).lower() in TRANSACTIONAL:
        if set(frame.dtypes) == set(spark.table(name).dtypes):  # It then keeps its partitioning.
            frame.writeTo(name).options(**options).overwrite(F.lit(True))
        else:
            writer.saveAsTable(name, earlier.provider, "overwrite", overwriteSchema="true")
        return
    # Spark's own overwrite drops the table first.
    incoming = earlier.sibling("incoming")
    outgoing = earlier.sibling("outgoing")
    try:
        writer.saveAsTable(incoming.name, earlier.provider)
        check_earlier()
        _rename(spark, earlier, outgoing)
        _rename(spark, incoming, earlier)
    except BaseException as failure:
        if spark.catalog.tableExists(outgoing.name):
            try:
                _rename(spark, outgoing, earlier)
            except Exception:
                raise DataError(
                    f"Cannot replace the table {name}: {shortened(failure)} The earlier table is "
                    f"now named {outgoing.name}."
                ) from failure
        spark.sql(f"DROP TABLE IF EXISTS {incoming.name}")
        raise
    spark.sql(f"DROP TABLE {outgoing.name}")


def _rename(spark: SparkSession, source: Table, target: Table) -> None:
    without_catalog = Table(target.parts[1:])
    spark.sql(f"ALTER TABLE {source.name} RENAME TO {without_catalog.name}")
