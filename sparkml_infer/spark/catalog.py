"""Tables as Spark's catalogs describe them, and replacing one whose format has no commits."""

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame, SparkSession

from sparkml_infer.errors import DataError, shortened
from sparkml_infer.inputs.columns import quoted

#: These overwrite in one commit, and a rename would lose their history and grants.
TRANSACTIONAL = ("delta", "iceberg", "hudi")


@dataclass(frozen=True)
class Table:
    #: Its catalog, any namespaces and its own name.
    parts: tuple[str, ...]
    is_view: bool = False
    #: The columns or expressions that it is partitioned by.
    partitions: tuple[str, ...] = ()
    #: The other lines of its description.
    details: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The table's name, quoted for SQL."""
        return ".".join(map(quoted, filter(None, self.parts)))

    @property
    def provider(self) -> str | None:
        return self.details.get("Provider")

    @property
    def format(self) -> str:
        return str(self.provider).lower()

    @property
    def location(self) -> str | None:
        return self.details.get("Location")

    @property
    def is_managed(self) -> bool:
        return self.details.get("Type") == "MANAGED"

    def has_property(self, name: str, values: str) -> bool:
        """Return whether a property is set to a value that matches the pattern `values`."""
        pattern = rf"[\[, ]{re.escape(name)}=({values})[],]"
        return bool(re.search(pattern, self.details.get("Table Properties", ""), re.IGNORECASE))

    def sibling(self, role: str) -> "Table":
        return Table((*self.parts[:-1], f"sparkml_infer_{role}_{uuid.uuid4().hex}"))


def is_path(table: str) -> bool:
    """Return whether a table is given by its path. A name has a slash only between backticks."""
    return "/" in re.sub(r"`[^`]*`", "", table)


def find_table(spark: SparkSession, name: str) -> Table | None:
    if not spark.catalog.tableExists(name):
        return None
    known = spark.catalog.getTable(name)
    table = Table((known.catalog or "", *(known.namespace or ()), known.name))
    if known.isTemporary or known.tableType == "VIEW":
        return replace(table, is_view=True)
    return _described(spark, table)


def delta_table_at(spark: SparkSession, uri: str) -> Table:
    return _described(spark, Table(("delta", uri)))


def _described(spark: SparkSession, table: Table) -> Table:
    partitions = []
    details = {}
    section = None
    for name, value, *_ in spark.sql(f"DESCRIBE TABLE EXTENDED {table.name}").collect():
        if name.startswith("# ") and name != "# col_name":
            section = name
        elif section == "# Partition Information" and name not in ("", "# col_name"):
            partitions.append(name.strip("`"))
        elif section == "# Partitioning" and name.startswith("Part "):
            partitions.append(value.strip("`"))
        elif section == "# Detailed Table Information":
            details[name] = value
    return replace(table, partitions=tuple(partitions), details=details)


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


def replace_plain_table(
    earlier: Table, frame: DataFrame, options: Mapping[str, str], check_earlier: Callable[[], None]
) -> None:
    """Write the rows beside a table of plain files, and only then let them take its place.

    Spark's own overwrite removes the earlier rows first. `check_earlier` is called just before they
    give way.
    """
    spark = frame.sparkSession
    incoming = earlier.sibling("incoming")
    try:
        frame.write.options(**options).saveAsTable(incoming.name, earlier.provider)
        check_earlier()
    except BaseException:
        spark.sql(f"DROP TABLE IF EXISTS {incoming.name}")
        raise
    is_alike = set(frame.dtypes) == set(spark.table(earlier.name).dtypes)
    # A catalog may rename a table's folder, and still look for its partitions in the old one.
    if earlier.partitions and earlier.is_managed and is_alike:
        _copy_rows(spark, incoming, earlier)
    else:
        _swap(spark, incoming, earlier)


def _copy_rows(spark: SparkSession, incoming: Table, earlier: Table) -> None:
    columns = ", ".join(map(quoted, spark.table(earlier.name).columns))
    try:
        spark.sql(f"TRUNCATE TABLE {earlier.name}")
        spark.sql(f"INSERT INTO {earlier.name} SELECT {columns} FROM {incoming.name}")
    except Exception as failure:
        raise DataError(
            f"Cannot replace the rows of {earlier.name}: {shortened(failure)} All of the new rows "
            f"are in the table {incoming.name}."
        ) from failure
    spark.sql(f"DROP TABLE {incoming.name}")


def _swap(spark: SparkSession, incoming: Table, earlier: Table) -> None:
    outgoing = earlier.sibling("outgoing")
    try:
        properties = spark.sql(f"SHOW TBLPROPERTIES {earlier.name}").collect()
        if pairs := ", ".join(f"{_text(key)} = {_text(value)}" for key, value in properties):
            spark.sql(f"ALTER TABLE {incoming.name} SET TBLPROPERTIES ({pairs})")
        _rename(spark, earlier, outgoing)
        _rename(spark, incoming, earlier)
    except BaseException as failure:
        if spark.catalog.tableExists(outgoing.name):
            try:
                _rename(spark, outgoing, earlier)
            except Exception:
                raise DataError(
                    f"Cannot replace the table {earlier.name}: {shortened(failure)} The earlier "
                    f"table is now named {outgoing.name}."
                ) from failure
        spark.sql(f"DROP TABLE IF EXISTS {incoming.name}")
        raise
    spark.sql(f"DROP TABLE {outgoing.name}")


def _text(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


def _rename(spark: SparkSession, source: Table, target: Table) -> None:
    without_catalog = Table(target.parts[1:])
    spark.sql(f"ALTER TABLE {source.name} RENAME TO {without_catalog.name}")
