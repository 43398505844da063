"""Writing results in commits, as a stream that ends, so that a killed job can go on."""

import logging
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from sparkml_infer.datasets.checkpoint_records import Checkpoint
from sparkml_infer.datasets.flattening import cast_for_format
from sparkml_infer.datasets.input_versions import InputVersions
from sparkml_infer.datasets.outputs import check_path, exists
from sparkml_infer.datasets.places import IMAGES, TABLE, DatasetLocation, is_plain_files
from sparkml_infer.datasets.scoring import Scoring
from sparkml_infer.errors import ParamError, format_names
from sparkml_infer.redaction import without_secrets
from sparkml_infer.sessions import observed
from sparkml_infer.spark.catalog import find_table
from sparkml_infer.spark.outcomes import Outcome, measures
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import STREAM_LOG
from sparkml_infer.storage.paths import list_files, literal

logger = logging.getLogger(__name__)

_MEASURES = "sparkml_infer"
_POLL_SECONDS = 1
_FIRST_FILE = "firstFile"
_SET_ASIDE = "_uncommitted"
_NAME_OF_A_PART = re.compile(r"part-\d+-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.c\d{3}.*")


def open_checkpoint(
    spark: SparkSession, location: str, source: DatasetLocation, output: DatasetLocation
) -> Checkpoint:
    """Open a checkpoint, and refuse what can be seen to be wrong without reading the input."""
    whole_name = _whole_name(spark, output)
    if output.format != TABLE and literal(whole_name) != whole_name:
        # Spark would take it for a pattern, and so miss the log of the files that count.
        raise ParamError(f"With a checkpoint, the path {whole_name} cannot hold any of []{{}}*?\\.")
    checkpoint = Checkpoint(spark, location)
    _check_is_new_or_resumed(spark, checkpoint, output)
    if checkpoint.resumes:
        return checkpoint
    for path in (source.location, output.location, location):
        if without_secrets(path) != path:
            raise ParamError(
                f"Spark would store the credentials in the path {path} in the checkpoint. Give "
                "them in Spark's settings."
            )
    if output.format != TABLE:
        check_path(spark, output)
    return checkpoint


def _check_is_new_or_resumed(
    spark: SparkSession, checkpoint: Checkpoint, output: DatasetLocation
) -> None:
    if not checkpoint.resumes and exists(spark, output):
        raise ParamError(
            f"The output {output} already exists, and a job with a new checkpoint cannot keep it "
            "whole until the end. Choose another, or remove it."
        )


def write_resumably(
    scoring: Scoring,
    source: DatasetLocation,
    output: DatasetLocation,
    checkpoint: Checkpoint,
    settings: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> Outcome:
    """Write the rows that the checkpoint does not list yet, in commits.

    `settings` and `flags` decide the results. The outcome is that of this run's rows.
    """
    spark = scoring.data.raw.sparkSession
    marked = scoring.marked(streams=True).observe(_MEASURES, *measures())
    frame = cast_for_format(scoring.finished(marked), output.format)
    job = {
        "input": [
            _whole_name(spark, source),
            "binaryFile" if source.format == IMAGES else source.format,
        ],
        "output": [_whole_name(spark, output), output.format],
        "columns": frame.schema.simpleString(),
        **settings,
    }
    checkpoint.check_is_for(job, flags)
    _check_is_new_or_resumed(spark, checkpoint, output)  # Checking the input took time.
    has_output = exists(spark, output)
    finished = checkpoint.last_batch("commits")
    if finished >= 0 and not has_output:
        raise ParamError(
            f"The checkpoint {checkpoint.location} has finished rows, but the output {output} is "
            "gone. Restore it, or remove the checkpoint to start again."
        )
    before = None
    if has_output:
        before = _Folder.of(spark, output)
    if before:
        before.check_belongs_to(checkpoint, output)
    was_stopped = checkpoint.last_batch("offsets") > finished
    versions = InputVersions(checkpoint, scoring.data)
    versions.check_unchanged()
    checkpoint.start(job, flags)
    versions.record()

    writer = frame.writeStream.options(**output.options, checkpointLocation=checkpoint.uri)
    writer = writer.trigger(availableNow=True)
    if output.format == TABLE:
        outcome = _await(writer.toTable(output.location))
    else:
        outcome = _await(
            writer.start(spark_path(spark, output.location).qualified(), output.format)
        )
    if outcome.is_failure and not checkpoint.resumes:
        # This run made both, and a second try would find them done and succeed.
        _delete(spark, output)
        checkpoint.remove()
    elif after := _Folder.of(spark, output):
        after.clear_uncommitted(before, was_stopped)
        checkpoint.note({_FIRST_FILE: min(after.committed)} if after.committed else {})
    return outcome.checked()


@dataclass(frozen=True)
class _Folder:
    """An output of plain files, beside the log in which Spark lists those that count."""

    spark: SparkSession
    uri: str
    has_log: bool
    present: frozenset[str]
    committed: frozenset[str]

    @classmethod
    def of(cls, spark: SparkSession, output: DatasetLocation) -> "_Folder | None":
        """Return the output's folder, or None for a format that keeps track of its files itself."""
        table = None
        if output.format == TABLE:
            table = find_table(spark, output.location)
        if table:
            uri = table.location
        else:
            uri = spark_path(spark, output.location).qualified()
        if not (uri and is_plain_files(str(table.provider) if table else output.format)):
            return None
        has_log = (spark_path(spark, uri) / STREAM_LOG).exists()
        committed = []
        if has_log:
            committed = spark.read.load(uri, "binaryFile").inputFiles()
        present = list_files(spark, f"{literal(uri)}/part-*") or []
        present_names, committed_names = (
            frozenset(unquote(posixpath.basename(file)) for file in files)
            for files in (present, committed)
        )
        return cls(spark, uri, has_log, present_names, committed_names)

    def check_belongs_to(self, checkpoint: Checkpoint, output: DatasetLocation) -> None:
        finished, started = map(checkpoint.last_batch, ("commits", "offsets"))
        first = checkpoint.notes.get(_FIRST_FILE)
        if not self.has_log and (finished >= 0 or self.present):
            fault = f"has no {STREAM_LOG}, which lists the files that count"
        elif (finished >= 0 and not self._has_batch(finished)) or self._has_batch(started + 1):
            fault = f"has the {STREAM_LOG} of another run"
        elif first is not None and first not in self.committed:
            fault = "was replaced by that of another job"
        elif missing := self.committed - self.present:
            fault = f"lacks the finished file(s) {format_names(sorted(missing)[:3])}"
        else:
            return
        raise ParamError(
            f"The output {output} {fault}, so the checkpoint {checkpoint.location} cannot go on "
            "with it. Nothing was changed. Restore it, or choose a new checkpoint and output."
        )

    def clear_uncommitted(self, before: "_Folder | None", was_stopped: bool) -> None:
        """Delete the files of failed tasks, which are not in the log but which others would read.

        Those of this run are deleted. Those that a stopped run seems to have left cannot be told
        from another job's, so they are only set aside.
        """
        path = spark_path(self.spark, self.uri)
        left = []
        for name in sorted(self.present - self.committed) if self.has_log else ():
            is_sparks = _NAME_OF_A_PART.fullmatch(name) is not None
            if is_sparks and not (before and name in before.present):
                (path / name).delete()
            elif is_sparks and was_stopped and path.can_rename:
                (path / name).move_to(path / _SET_ASIDE / name)
                logger.warning("The unfinished file %s was moved to %s.", name, _SET_ASIDE)
            else:
                left.append(name)
        if left:
            logger.warning(
                "The output holds %d file(s) that this job never committed, such as %s. Spark "
                "passes over them, but other readers do not. Remove them if they are not yours.",
                len(left),
                left[0],
            )

    def _has_batch(self, number: int) -> bool:
        log = spark_path(self.spark, self.uri) / STREAM_LOG
        return (log / str(number)).exists() or (log / f"{number}.compact").exists()


def _delete(spark: SparkSession, output: DatasetLocation) -> None:
    if output.format != TABLE:
        spark_path(spark, output.location).delete()
    elif table := find_table(spark, output.location):
        spark.sql(f"DROP TABLE {table.name}")


def _whole_name(spark: SparkSession, place: DatasetLocation) -> str:
    if place.format == TABLE:
        return place.location.lower()
    return spark_path(spark, str(place)).qualified().rstrip("/")


def _await(query: StreamingQuery) -> Outcome:
    measured: dict[int, Mapping[str, Any]] = {}
    try:
        is_done = False
        while not is_done:  # Spark remembers only the latest batches.
            is_done = bool(query.awaitTermination(_POLL_SECONDS))
            measured |= observed(query, _MEASURES)
    finally:
        query.stop()
    return Outcome.of(measured.values())
