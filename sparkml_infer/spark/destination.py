"""A job's output folder: who can reach it, and who commits to it.

| Session | The marker is made by | The commit is made by |
|---|---|---|
| Classic | Hadoop on the driver | Hadoop on the driver |
| Classic, on a local path or with no connector | pyarrow on the driver | pyarrow on the driver |
| Connect | Spark's writer | pyarrow in a last task |
| Connect, with no connector | pyarrow in a first task | pyarrow in a last task |
"""

import contextlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_infer import sessions
from sparkml_infer.errors import (
    DataError,
    FastPathClosed,
    ParamError,
    UnsharedPath,
    advice_on_files,
)
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.spark.outcomes import Outcome, no_rows_error
from sparkml_infer.spark.worker_calls import run_in_tasks
from sparkml_infer.storage.arrow import ArrowPath
from sparkml_infer.storage.commits import Commit, adopt_marker, try_writing
from sparkml_infer.storage.connect import ConnectPath
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import NotReplaceable, check_outside_tables, part_files
from sparkml_infer.storage.paths import SparkPath, literal
from sparkml_infer.storage.swaps import SUCCESS, discard
from sparkml_infer.storage.uris import Uri, check_query_is_public, overlaps

Result = TypeVar("Result")

#: Spark's writer gets this folder among the attempts.
_BY_SPARK = "spark"


class Destination:
    def __init__(
        self, spark: SparkSession, location: str, overwrite: bool, staging_dir: str | None
    ) -> None:
        self._spark = spark
        self._staging_dir = staging_dir
        self._given = parsed = Uri.parse(location)
        self._shown = str(parsed or location)
        self._files: Mapping[str, str] = {}
        #: Why nothing can be committed. Spark's writer then gets the output itself.
        self._unreachable: FastPathClosed | None = None
        self._has_written_in_place = False
        with self._explaining():
            self._path = path = spark_path(spark, location)
            self._has_connector = parsed is None or path.has_connector()
            if parsed and not self._has_connector:
                self._for_workers = ArrowPath.normalised(parsed)
            else:
                check_query_is_public(location)
                self._for_workers = ArrowPath.of_qualified(path.resolved())
            if self._is_local:  # A link stays, and what it leads to is replaced.
                self._for_workers = self._run(self._for_workers.link_target)
        by_hadoop = self._has_connector and not (is_connect(spark) or self._is_local)
        target: SparkPath | ArrowPath
        if by_hadoop:
            target = path
        else:
            target = self._for_workers
        self._commit: Commit[Any] = Commit(target, uuid.uuid4().hex, overwrite)

    def check_apart(self, source: str, patterns: Sequence[str]) -> None:
        """Refuse an output that overlaps the input.

        `patterns` are the whole URIs, without escapes, of what `source` reads.
        """
        check = partial(overlaps, self._for_workers.qualified(), patterns)
        # Only the machine that has a local path can follow its links.
        if check() or (self._is_local and is_connect(self._spark) and self._run(check)):
            raise ParamError(
                f"The output {self._shown} overlaps the input {Uri.parse(source) or source}. "
                "Choose another."
            )

    def check_spares_model(self, origin: str) -> None:
        """Refuse an output that holds the model, which may itself be saved as a part file."""
        model = Uri.parse(origin)
        if model is None and Path(origin).expanduser().exists():
            model = Uri("file", None, str(Path(origin).expanduser().absolute()), "", "")
        if model and overlaps(self._for_workers.qualified(), [str(model)], inside=False):
            raise ParamError(f"The output {self._shown} holds the model. Choose another.")

    def check_is_free(self) -> None:
        """Refuse a place that the output may not take, before any row is scored."""
        with self._explaining():
            if not (is_connect(self._spark) and self._has_connector):
                self._run(self._commit.check_is_free)
            elif not self._commit.overwrite and self._path.exists():
                raise FileExistsError  # A worker checks the rest when the commit starts.
            self._check_outside_warehouse_tables()

    def check_loses_no_rows(
        self, outcome: Outcome, format: str, options: Mapping[str, str]
    ) -> None:
        """Refuse to replace rows by an output without results. The options are the writer's."""
        if outcome.scored or self._unreachable:
            return
        names = self._run(partial(part_files, self._commit.target))
        if names and not self._is_empty(names, format, options):
            raise no_rows_error(self._shown, outcome)

    @contextlib.contextmanager
    def committing(self) -> Iterator[None]:
        """Commit what is written within, unless that raises. Then all stays as it was."""
        with self._explaining():
            try:
                self._start()
                yield
                if not self._unreachable:
                    self._run(partial(self._commit.finish, self._files))
            except BaseException:
                with contextlib.suppress(Exception):  # Spark may be gone. The first error says why.
                    self._abort()
                raise
        self._refresh()

    def attempts(self) -> ArrowPath:
        """Return the folder for workers' files, or raise FastPathClosed if they cannot write."""
        if self._unreachable:
            raise self._unreachable
        # On one machine, each attempt's own look at the marker is proof enough.
        if not self._is_on_one_machine:
            self._try_on_workers()
        return self._attempts

    def accept(self, files: Mapping[str, str]) -> None:
        """Name the files to commit, as {name in the output: name among the attempts}."""
        self._files = files

    def write_by_spark(
        self, save: Callable[[str], None], why_closed: FastPathClosed | None
    ) -> None:
        """Have Spark write the output.

        `save` is given a new folder. `why_closed` is what kept workers from writing.
        """
        if not self._has_connector:
            why = ""
            if why_closed:
                why = f", and workers cannot write there either: {why_closed}"
            raise OSError(f"Spark has no connector for {self._for_workers.uri.scheme}:{why}")
        if self._is_local and not self._is_on_one_machine:
            self._refuse_to_scatter(why_closed)
        if self._unreachable:
            self._write_in_place(save)
            return
        written = self._commit.attempts / _BY_SPARK
        save(written.qualified())
        names = self._run(written.names)
        if names is None:
            raise OSError("Spark's writer sees another place at that path")
        self.accept({name: f"{_BY_SPARK}/{name}" for name in names if SUCCESS not in name})

    def _check_outside_warehouse_tables(self) -> None:
        """Refuse the folder of a managed table, which holds nothing but Spark's part files."""
        warehouse = sessions.setting(self._spark, "spark.sql.warehouse.dir")
        place = self._for_workers.qualified()
        if not (warehouse and overlaps(warehouse, [place], inside=False)):
            return
        parts = place.split("/")
        database = "default"
        for name in parts[parts.index(warehouse.rstrip("/").rpartition("/")[2]) + 1 :]:
            if name.endswith(".db"):
                database = name.removesuffix(".db")
            elif re.fullmatch(r"\w+", database + name) and self._spark.catalog.tableExists(
                f"`{database}`.`{name}`"
            ):
                raise NotReplaceable(
                    f"belongs to the table {database}.{name}. Choose a place outside it."
                )

    def _is_empty(self, names: Sequence[str], format: str, options: Mapping[str, str]) -> bool:
        """Return whether the earlier output is known to hold no rows."""
        if not (self._has_connector and all(f".{format}" in name for name in names)):
            return False
        reader = self._spark.read.options(**options)
        if format == "json":  # Spark cannot infer a schema from no rows.
            format = "text"
        try:
            return reader.load(literal(self._path.qualified()), format).isEmpty()
        except Exception:  # Which kind it is differs between Sparks.
            return False

    def _start(self) -> None:
        try:
            if is_connect(self._spark) and self._has_connector:
                self._start_over_connect()
            else:
                self._run(self._commit.start)
        except OSError as error:
            if isinstance(error, FileExistsError) or self._is_local or not self._has_connector:
                raise
            self._unreachable = FastPathClosed(f"no folder can be made beside it ({error})")

    def _start_over_connect(self) -> None:
        ConnectPath(self._spark, self._attempts.qualified()).mark()
        try:
            self._run(partial(adopt_marker, self._attempts))
        except FastPathClosed as why_closed:
            self._unreachable = why_closed
            discard(ConnectPath(self._spark, self._commit.folder.qualified()))
        else:  # Spark's readers do not show an output that holds only hidden files.
            self._run(self._commit.prepare)

    def _abort(self) -> None:
        if self._has_written_in_place:
            self._path.delete()
        elif not self._unreachable:
            self._run(self._commit.abort)

    def _refresh(self) -> None:
        """Drop any cached reading of the earlier output, as Spark's own writer does."""
        if self._has_connector:
            with contextlib.suppress(PySparkException):  # A serverless session caches nothing.
                self._spark.catalog.refreshByPath(self._path.qualified())

    def _write_in_place(self, save: Callable[[str], None]) -> None:
        if self._path.exists():
            if not self._commit.overwrite:
                raise FileExistsError
            also = ""
            if is_connect(self._spark):
                also = "Spark Connect cannot rename files, and "
            raise ParamError(
                f"The output {self._shown} cannot be replaced safely: {also}{self._unreachable}. "
                "Write to a new folder, or to a table."
            )
        check_outside_tables(self._path)
        self._has_written_in_place = True
        try:
            save(self._path.qualified())
        except Exception as failure:
            if "PATH_ALREADY_EXISTS" in str(failure):  # Then another writer came first.
                self._has_written_in_place = False
                raise FileExistsError from None
            raise

    def _refuse_to_scatter(self, why_closed: FastPathClosed | None) -> None:
        """Refuse a path at which Spark would silently leave the files on the executors' disks."""
        reason = self._unreachable or why_closed
        if not (self._unreachable or isinstance(reason, UnsharedPath)):
            try:
                self._try_on_workers()
            except FastPathClosed as other:
                reason = other
        if isinstance(reason, UnsharedPath):
            raise OSError(
                f"it is a local path, and {reason}. Write to storage that all machines share"
            )

    def _try_on_workers(self) -> None:
        call = partial(try_writing, self._attempts)
        run_in_tasks(self._spark, call, sessions.slots(self._spark), self._staging_dir)

    def _run(self, call: Callable[[], Result]) -> Result:
        """Run a call where the storage can be reached.

        The client of Spark Connect may not reach it.
        """
        if is_connect(self._spark):
            return run_in_tasks(self._spark, call, 1, self._staging_dir)[0]
        return call()

    @property
    def _attempts(self) -> ArrowPath:
        return Commit(self._for_workers, self._commit.run, self._commit.overwrite).attempts

    @property
    def _is_local(self) -> bool:
        return self._for_workers.uri.scheme == "file"

    @property
    def _is_on_one_machine(self) -> bool:
        return self._is_local and sessions.is_local(self._spark)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except NotReplaceable as error:
            raise ParamError(f"The output {self._shown} {error}") from None
        except FileExistsError:
            raise ParamError(
                f"The output {self._shown} already exists. To replace it, pass overwrite=True, or "
                "--overwrite on the command line."
            ) from None
        except (OSError, FastPathClosed) as error:
            cause = (self._given.scrub(str(error)) if self._given else str(error)).rstrip(".")
            raise DataError(
                f"Cannot write the output {self._shown}: {cause}. {advice_on_files(cause)}".strip()
            ) from None
