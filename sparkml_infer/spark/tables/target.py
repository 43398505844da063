"""The table that a job writes, and the commits that its format makes for it."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.errors import DataError, ParamError, SchemaError, format_names, shortened
from sparkml_infer.inputs.columns import Columns, column, is_vector, quoted, scratch_name
from sparkml_infer.pyspark_internals import unlogged_errors
from sparkml_infer.redaction import without_secrets
from sparkml_infer.sessions import setting
from sparkml_infer.spark.catalog import (
    Table,
    delta_table_at,
    find_table,
    is_path,
    replace_plain_table,
)
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import (
    NotReplaceable,
    OutputKind,
    check_may_write,
    check_outside_tables,
)
from sparkml_infer.storage.table_logs import LoggedTable, package_advice, read_table, table_at

_MERGING_FORMATS = ("delta", "iceberg")
#: Delta takes these in a column's name only if the table maps its columns.
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_NO_DELTA_TABLE = re.compile(
    "PATH_NOT_FOUND|PATH_DOES_NOT_EXIST|DELTA_TABLE_NOT_FOUND|DELTA_MISSING_DELTA_TABLE"
)
_CONFLICT = re.compile(
    r"Concurrent\w+Exception|DELTA_CONCURRENT|Found (new )?conflicting|Missing required files"
    "|CommitFailedException"
)
#: Iceberg overwrites by a condition only if it can read that, and it holds for whole files.
_NOT_BY_FILE = re.compile("Cannot delete file where some|(?i:cannot (translate|convert))")
_MOST_ATTEMPTS = 10


class Target:
    def __init__(self, spark: SparkSession, location: str, options: Mapping[str, str]) -> None:
        self._spark = spark
        self._location = location
        self._options = options
        self._is_path = is_path(location)
        self.format = ""
        #: None while it does not exist.
        self._table: Table | None = None
        self._look()

    def __str__(self) -> str:
        return without_secrets(self._location)

    @property
    def exists(self) -> bool:
        return self._table is not None

    @property
    def uri(self) -> str | None:
        if self._is_path:
            return spark_path(self._spark, self._location).qualified()
        return self._table.location if self._table else None

    def rows(self) -> DataFrame:
        if self._is_path:
            return self._spark.read.load(self._location, self.format)
        return self._spark.table(self._location)

    def check_can_merge(self, asker: str) -> None:
        """Refuse a table in which some rows cannot be replaced in one commit."""
        if self.format not in _MERGING_FORMATS:
            raise ParamError(
                f"{asker} needs a Delta or Iceberg table, and {self} "
                f"{'is' if self.exists else 'would be'} a plain {self.format} table, in which some "
                f"rows cannot be replaced safely. {package_advice(self._spark, 'delta')}"
            )
        if self.format == "iceberg" and self._is_path:
            raise ParamError(f"{asker} needs the Iceberg table {self} by its name in a catalog.")
        if self._table and self._table.has_property("write.merge.isolation-level", "snapshot"):
            raise ParamError(
                f"Two runs at once could double rows in {self}. Set its property "
                "write.merge.isolation-level to serializable."
            )

    def check_can_replace(self) -> None:
        assert self._table is not None
        if self.format not in _MERGING_FORMATS and not self._table.is_managed:
            raise ParamError(
                f"The target {self} is an external {self.format} table, whose rows cannot be "
                "replaced in one step. Use a Delta or Iceberg table, or scoreParquet."
            )

    def check_takes(self, frame: DataFrame, partition_by: Sequence[str]) -> None:
        """Refuse a table with other columns or partitions than these rows would be given."""
        if self._table is None:
            return
        actual = Columns.of(self.rows())
        wanted = Columns.of(self.conformed(frame))
        lacking = [field.name for field in wanted.fields if field.name not in actual]
        extra = [field.name for field in actual.fields if field.name not in wanted]
        differences = [f"it lacks {format_names(lacking)}"] * bool(lacking)
        differences += [f"it also has {format_names(extra)}"] * bool(extra)
        for field in (field for field in wanted.fields if field.name in actual):
            has = self._type_name(actual.top_level(field.name))
            needs = self._type_name(field)
            if has != needs:
                differences.append(f"its {field.name!r} is {has}, and not {needs}")
        if differences:
            raise SchemaError(
                f"The target {self} has another schema than the results: {'; '.join(differences)}. "
                "Nothing was changed. Choose another target, or alter this one."
            )
        partitions = self._table.partitions
        is_known = not (self.format == "iceberg" and self._is_path)
        if partition_by and is_known and _folded(partition_by) != _folded(partitions):
            raise ParamError(
                f"The target {self} keeps its partitioning, which is by "
                f"{format_names(partitions) or 'nothing'} and not by "
                f"{format_names(partition_by)}. Leave out partitionBy."
            )

    def conformed(self, frame: DataFrame) -> DataFrame:
        """Return the rows with arrays for Vectors, if the table has no Vector there."""
        vectors = [field.name for field in frame.schema if is_vector(field.dataType)]
        if vectors and self.format != "iceberg":
            fields = self.rows().schema if self.exists else ()
            arrays = _folded(
                [field.name for field in fields if isinstance(field.dataType, T.ArrayType)]
            )
            vectors = [name for name in vectors if name.lower() in arrays]
        if not vectors:
            return frame
        return frame.withColumns({name: as_array(column(name)) for name in vectors})

    def create(
        self, frame: DataFrame, partition_by: Sequence[str], where: str | Column | None
    ) -> None:
        """Write a new table. `where` holds for all of the rows, if it is given."""
        if self.format != "delta" or self._is_path:
            self._write_new(frame, partition_by)
            return
        # Delta would leave a failed job's files in the table's folder, and then refuse that folder.
        self._write_new(frame.limit(0), partition_by)
        try:
            self.replace(frame, where)
        except BaseException:
            with contextlib.suppress(Exception):  # Spark may be gone. The first error says why.
                if self.rows().isEmpty():
                    self._spark.sql(f"DROP TABLE {self._name}")
            raise

    def create_if_missing(self, frame: DataFrame, partition_by: Sequence[str]) -> None:
        """Make an empty table for these rows, unless another run has just made it."""
        if self.exists:
            return
        try:
            with unlogged_errors():
                self._write_new(frame.limit(0), partition_by)
        except Exception:  # Each format has its own errors for that.
            self._look()
            if not self.exists:
                raise
            self.check_takes(frame, partition_by)

    def replace(self, frame: DataFrame, where: str | Column | None) -> None:
        """Replace all rows, or those that meet `where`, in one commit."""
        assert self._table is not None
        frame = self.conformed(frame)
        if self.format not in _MERGING_FORMATS:
            replace_plain_table(
                self._table, frame, self._options, lambda: self.check_takes(frame, ())
            )
        elif self.format == "delta":
            # The session may be set to replace only the partitions that get new rows.
            options = {**self._options, "partitionOverwriteMode": "static"}
            if isinstance(where, str):
                options["replaceWhere"] = where
            condition = where if isinstance(where, Column) else F.lit(True)
            frame.writeTo(self._name).options(**options).overwrite(condition)
        elif self._is_path:
            frame.write.options(**self._options).save(self._location, "iceberg", "overwrite")
        elif where is None:
            frame.writeTo(self._name).options(**self._options).overwrite(F.lit(True))
        else:
            with persisted(frame):
                self._replace_in_iceberg(frame, where)

    def merge(self, frame: DataFrame, clauses: str) -> None:
        """Merge rows into the table, again if another writer came first.

        In the `clauses`, the table is named `old` and the rows `new`.
        """
        view = scratch_name()
        self.conformed(frame).createTempView(view)
        try:
            for attempt in range(1, _MOST_ATTEMPTS + 1):
                try:
                    with unlogged_errors():
                        self._spark.sql(f"MERGE INTO {self._name} old USING {view} new {clauses}")
                    return
                except Exception as error:  # Each format has its own kinds.
                    if attempt == _MOST_ATTEMPTS or not _CONFLICT.search(str(error)):
                        raise
                self._spark.catalog.refreshTable(self._name)
        finally:
            with contextlib.suppress(Exception):
                self._spark.catalog.dropTempView(view)

    @property
    def _name(self) -> str:
        assert self._table is not None
        return self._table.name

    def _look(self) -> None:
        if self._is_path:
            self._look_at_path()
            return
        self._table = find_table(self._spark, self._location)
        if self._table is None:
            self.format = _format_of_new_table(self._spark, self._location)
        elif self._table.is_view:
            raise ParamError(f"The target {self} is a view. Choose another.")
        else:
            self.format = self._table.format

    def _look_at_path(self) -> None:
        path = spark_path(self._spark, self._location)
        logged = table_at(self._spark, self._location)
        self.format = logged.format if logged and logged.format in _MERGING_FORMATS else "delta"
        try:
            if logged and logged.format == self.format:
                check_outside_tables(path)
            else:
                check_may_write(path, OutputKind("a Delta table", content=""), overwrite=True)
        except NotReplaceable as error:
            raise ParamError(f"The target {self} {error}") from None
        try:
            with unlogged_errors():
                read_table(self._spark, LoggedTable(self.format, self._location), {})
        except DataError:
            raise
        except Exception as error:  # A first write that failed leaves a log without commits.
            if not _NO_DELTA_TABLE.search(str(error)):
                raise
        else:
            self._table = Table(())
            if self.format == "delta":
                self._table = delta_table_at(self._spark, path.qualified())

    def _write_new(self, frame: DataFrame, partition_by: Sequence[str]) -> None:
        options = dict(self._options)
        if self.format == "delta" and any(map(_NEEDS_MAPPING.search, _all_names(frame.schema))):
            options["delta.columnMapping.mode"] = "name"
        writer = self.conformed(frame).write.options(**options).format(self.format)
        if partition_by:
            writer = writer.partitionBy(*partition_by)
        if self._is_path:
            writer.save(self._location)
        else:
            writer.saveAsTable(self._location)
        self._look()

    def _replace_in_iceberg(self, frame: DataFrame, where: str | Column) -> None:
        condition = F.expr(where) if isinstance(where, str) else where
        # Iceberg's own filters take a null for unequal to any value, so they could delete its row.
        if self.rows().where(condition.isNull()).isEmpty():
            try:
                with unlogged_errors():
                    frame.writeTo(self._name).options(**self._options).overwrite(condition)
                return
            except Exception as error:  # Which kind it is differs between Sparks.
                if not _NOT_BY_FILE.search(str(error)):
                    raise
        if not isinstance(where, str):
            raise ParamError(
                f"Iceberg cannot replace rows of {self} by a Column. Give where as SQL."
            )
        self.merge(
            frame,
            f"ON false WHEN NOT MATCHED THEN {inserting(frame.columns)} "
            f"WHEN NOT MATCHED BY SOURCE AND ({where}\n) THEN DELETE",
        )

    def _type_name(self, field: T.StructField) -> str:
        name = field.dataType.simpleString()
        if self.format == "iceberg":  # It has no narrower integers.
            return re.sub(r"\b(tiny|small)int\b", "int", name)
        return name


def as_array(vector: Column) -> Column:
    return F.when(vector.isNotNull(), vector_to_array(vector))


def inserting(names: Sequence[str]) -> str:
    """Return the action of a merge that inserts these columns of a new row."""
    columns = list(map(quoted, names))
    return f"INSERT ({', '.join(columns)}) VALUES ({', '.join(f'new.{name}' for name in columns)})"


@contextlib.contextmanager
def persisted(frame: DataFrame) -> Iterator[DataFrame]:
    """Keep rows on the executors, since a merge reads them twice and would score them again."""
    frame.persist()
    try:
        yield frame
    finally:
        with contextlib.suppress(Exception):  # Spark may be gone. The first error says why.
            frame.unpersist()


@contextlib.contextmanager
def naming_missing_formats(spark: SparkSession) -> Iterator[None]:
    """Name the package in place of Spark's error about a table format that it lacks."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # Which kind it is differs between Sparks.
        lacks = "DATA_SOURCE_NOT_FOUND|Cannot find catalog plugin|ClassNotFoundException"
        match = re.search(rf"(?:{lacks}).*?(delta|iceberg)", str(error))
        if match is None:
            raise
        raise DataError(f"{shortened(error)} {package_advice(spark, match[1])}") from None


def _format_of_new_table(spark: SparkSession, name: str) -> str:
    """Return the format that the table's catalog is made for, or else the session's default."""
    first, dot, _ = name.partition(".")
    plugin = setting(spark, f"spark.sql.catalog.{first.strip('`')}") if dot else None
    if plugin is None and first.strip("`") != "spark_catalog":
        plugin = setting(spark, f"spark.sql.catalog.{spark.catalog.currentCatalog()}")
    named = (format for format in _MERGING_FORMATS if format in str(plugin).lower())
    return next(named, None) or str(spark.conf.get("spark.sql.sources.default")).lower()


def _folded(names: Sequence[str]) -> list[str]:
    return [name.lower() for name in names]


def _all_names(kind: T.DataType) -> Iterator[str]:
    if isinstance(kind, T.StructType):
        for field in kind:
            yield field.name
            yield from _all_names(field.dataType)
    elif isinstance(kind, T.ArrayType):
        yield from _all_names(kind.elementType)
