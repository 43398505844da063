"""Bringing a table up to date, by scoring only the rows that it lacks or that have changed.

The stale rows are scored in pieces, which are ranges of a hash of their keys. Each piece is sized
by the speed of the last. The pieces of a step are merged into the target in one commit, so the
target itself records how far a run has come.
"""

import contextlib
import functools
import operator
import time
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer import sessions
from sparkml_infer.errors import DataError, format_names
from sparkml_infer.inputs.columns import Columns, column, is_vector, quoted
from sparkml_infer.spark.frames import prepare_job
from sparkml_infer.spark.outcomes import Outcome, measures
from sparkml_infer.spark.tables.job import SCORED_HASH, TableJob, TableSource
from sparkml_infer.spark.tables.target import Target, as_array, inserting, persisted

_HASH = "sparkml_infer_hash"
_IS_STALE = "sparkml_infer_is_stale"
_POSITIONS = 1 << 40

_FIRST_ROWS_FOR_A_TASK = 128
_MOST_GROWTH = 30
#: A step lasts a tenth of the run so far, within these limits. It is longer if commits are slow.
LEAST_STEP_SECONDS = 15.0
_MOST_STEP_SECONDS = 1800.0
STEP_TO_COMMIT = 5.0

#: By default, JSON leaves out null fields and keeps only milliseconds.
_EXACT_JSON = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


class IncrementalRun:
    """A run that brings a table up to date. Its keys are among the `kept` columns."""

    def __init__(
        self, source: TableSource, target: Target, job: TableJob, kept: Sequence[str]
    ) -> None:
        self._source = source
        self._target = target
        self._job = job
        self._kept = list(kept)
        self._keys = list(map(column, job.keys))
        self._spark = source.rows.sparkSession
        plan = prepare_job(self._spark, job.request, source.typed, sends_inputs=False).plan
        # A change in any other kept column changes the hash too.
        self._refreshed = [name for name in kept if name not in (*job.keys, *plan.columns)]
        types = [source.typed.get(name).dataType.simpleString() for name in plan.columns]
        row_hash = _digest(source.rows, plan.columns, f"{job.fingerprint}{types}")
        needed = map(column, dict.fromkeys([*kept, *plan.top_columns]))
        self._rows = source.rows.select(*needed, row_hash.alias(_HASH))

    def run(self) -> Outcome:
        template = self._finished(self._scored(self._rows))
        self._target.check_takes(template, self._job.partition_by)
        self._check_keys()
        with persisted(self._pending()) as pending:
            ((total, stale),) = pending.agg(F.count("*"), F.count_if(_IS_STALE)).collect()
            if not total:
                self._target.create_if_missing(template, self._job.partition_by)
                return Outcome.of([])
            refreshed = []
            if total > stale:
                unchanged = pending.where(~F.col(_IS_STALE))
                refreshed = [
                    unchanged.select(*map(column, self._kept), F.col(_HASH).alias(SCORED_HASH))
                ]
            return self._in_steps(
                pending.where(_IS_STALE).drop(_IS_STALE), stale, refreshed, template
            )

    def _check_keys(self) -> None:
        rows = self._source.rows.select(*self._keys)
        keys = [f"key{place}" for place in range(len(self._keys))]
        has_null = functools.reduce(operator.or_, map(F.isnull, keys))
        counted = rows.toDF(*keys).groupBy(*keys).count()
        bad_key = counted.where(has_null | (F.col("count") > 1)).first()
        if bad_key is not None:
            values = ", ".join(map("{}={!r}".format, self._job.keys, bad_key))
            raise DataError(
                f"keyCols must tell each row from the others, and {bad_key[-1]:,} row(s) have "
                f"{values}. Null and duplicate keys are refused, so nothing was written."
            )

    def _pending(self) -> DataFrame:
        """Return the rows that need scoring, and those whose kept columns alone have changed."""
        if not self._target.exists:
            return self._rows.withColumn(_IS_STALE, F.lit(True))
        rows = self._target.rows()
        keys = [f"sparkml_infer_key{place}" for place in range(len(self._keys))]
        known = rows.select(*self._keys, SCORED_HASH, _digest(rows, self._refreshed)).toDF(
            *keys, "sparkml_infer_old_hash", "sparkml_infer_old_kept"
        )
        is_same_key = [key == F.col(name) for key, name in zip(self._keys, keys, strict=True)]
        joined = self._rows.join(known, functools.reduce(operator.and_, is_same_key), "left")
        is_stale = ~F.col(_HASH).eqNullSafe(F.col("sparkml_infer_old_hash"))
        has_changed = _digest(self._rows, self._refreshed) != F.col("sparkml_infer_old_kept")
        changed = joined.where(is_stale | has_changed)
        return changed.select(*map(column, self._rows.columns), is_stale.alias(_IS_STALE))

    def _in_steps(
        self, rows: DataFrame, count: int, uncommitted: list[DataFrame], template: DataFrame
    ) -> Outcome:
        slots = sessions.slots(self._spark)
        position = F.pmod(F.xxhash64(*self._keys), F.lit(_POSITIONS))
        start = 0 if count else _POSITIONS
        size = _POSITIONS * _FIRST_ROWS_FOR_A_TASK * slots / max(count, 1)
        measured = []
        began = time.monotonic()
        commit_seconds = 0.0
        while start < _POSITIONS or uncommitted:
            usual = min((time.monotonic() - began) / 10, _MOST_STEP_SECONDS)
            seconds = max(LEAST_STEP_SECONDS, usual, STEP_TO_COMMIT * commit_seconds)
            deadline = time.monotonic() + seconds
            with contextlib.ExitStack() as pieces:
                while start < _POSITIONS:
                    end = start + int(size) + 1
                    piece = rows.where((position >= start) & (position < end))
                    piece_began = time.monotonic()
                    marked = self._scored(piece.repartition(slots, *self._keys))
                    measured.append(self._measure(pieces.enter_context(persisted(marked))))
                    uncommitted.append(self._finished(marked))
                    start = end
                    now = time.monotonic()
                    is_over = deadline - now <= seconds / 4
                    wanted_seconds = seconds if is_over else deadline - now
                    size *= min(max(wanted_seconds / (now - piece_began), 0.5), _MOST_GROWTH)
                    if is_over:
                        break
                commit_began = time.monotonic()
                self._commit(uncommitted, template)
                commit_seconds = time.monotonic() - commit_began
            uncommitted = []
            self._job.on_commit(sum(part["rows"] for part in measured), count)
        return Outcome.of(measured)

    def _scored(self, rows: DataFrame) -> DataFrame:
        return self._source.score_some(rows, [*self._kept, _HASH])

    def _finished(self, marked: DataFrame) -> DataFrame:
        frame = self._job.finished(marked)
        return frame.select("*", F.col(_HASH).alias(SCORED_HASH)).drop(_HASH)

    def _measure(self, marked: DataFrame) -> dict[str, Any]:
        """Score a piece. Its keys are checked again, since the source may have changed."""
        (row,) = marked.agg(*measures(), F.count_distinct(*self._keys).alias("keys")).collect()
        if row["keys"] != row["rows"]:
            raise DataError(
                f"Some values of {format_names(self._job.keys)} are null or not unique in the "
                f"target {self._target}, or have become so in the source. Correct them, and run "
                "the job again."
            )
        return row.asDict()

    def _commit(self, parts: Sequence[DataFrame], template: DataFrame) -> None:
        """Merge scored rows, and rows with only their kept columns, into the target."""
        self._target.create_if_missing(template, self._job.partition_by)
        flagged = (
            part.withColumn(_IS_STALE, F.lit(part.columns == template.columns)) for part in parts
        )
        rows = template.limit(0).withColumn(_IS_STALE, F.lit(True))
        for part in flagged:
            rows = rows.unionByName(part, allowMissingColumns=True)
        keys = self._job.keys
        is_same_key = " AND ".join(f"old.{name} = new.{name}" for name in map(quoted, keys))
        others = [name for name in template.columns if name not in keys]
        clauses = [
            f"ON {is_same_key}",
            f"WHEN MATCHED AND new.{_IS_STALE} THEN {_updating(others)}",
        ]
        if self._refreshed:
            is_same_row = f"old.{SCORED_HASH} = new.{SCORED_HASH}"
            clauses.append(f"WHEN MATCHED AND {is_same_row} THEN {_updating(self._refreshed)}")
        clauses.append(f"WHEN NOT MATCHED AND new.{_IS_STALE} THEN {inserting(template.columns)}")
        self._target.merge(rows, " ".join(clauses))


def _updating(names: Sequence[str]) -> str:
    return f"UPDATE SET {', '.join(f'old.{name} = new.{name}' for name in map(quoted, names))}"


def _digest(frame: DataFrame, names: Sequence[str], salt: str = "") -> Column:
    """Return a hash of these columns. Spark's own hashes skip nulls and join arrays end to end."""
    if not names:
        return F.lit("")
    columns = Columns.of(frame)
    values = []
    for place, name in enumerate(names):
        value = F.col(columns.spelled(name))
        kind = columns.get(name).dataType
        if isinstance(kind, T.BinaryType):
            value = F.sha2(value, 256)
        elif is_vector(kind):  # A table may hold it as an array.
            value = as_array(value)
        values.append(value.alias(f"v{place}"))
    text = F.concat(F.lit(salt), F.to_json(F.struct(*values), _EXACT_JSON))
    return F.substring(F.sha2(text, 256), 1, 32)
