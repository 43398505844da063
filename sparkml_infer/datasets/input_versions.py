"""Finding input files that changed after a checkpointed job had scored them.

Spark's stream knows a file only by its path, so it would keep the results of the old content.
"""

import itertools
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from pyspark.sql import functions as F

from sparkml_infer.datasets.checkpoint_records import INPUTS, Checkpoint
from sparkml_infer.datasets.places import TABLE
from sparkml_infer.datasets.reading import Input
from sparkml_infer.errors import DataError
from sparkml_infer.spark.catalog import TRANSACTIONAL, find_table

#: A file's size, and the time of its last change in milliseconds.
Version: TypeAlias = list[int]

#: Spark gives no row for an empty file, and so no time.
_EMPTY = [0, 0]
_FILES_IN_A_RECORD = 20_000


class InputVersions:
    """The versions of the input's files: those that are there now, and those that were scored."""

    def __init__(self, checkpoint: Checkpoint, data: Input) -> None:
        self._checkpoint = checkpoint
        self._current = _current_versions(data)
        records = []
        if checkpoint.resumes:
            records = checkpoint.read(INPUTS)
        records.sort(key=lambda record: record.get("run", 0))
        self._run = len(records)
        self._recorded: dict[str, Version] = {}
        for record in records:
            self._recorded |= record.get("files", {})

    def check_unchanged(self) -> None:
        batch = self._checkpoint.last_batch("commits")
        if batch < 0 or not self._current:
            return
        finished_at = self._checkpoint.modified(f"commits/{batch}")
        changed = []
        for path, logged_time in self._finished_files(batch).items():
            current = self._current.get(path)
            if current is None:  # A file may be archived once it is scored.
                continue
            if path in self._recorded:
                is_same = current == self._recorded[path]
            else:
                # Only Spark's log knows the file. A job that was copied as a whole has new times
                # throughout, so the file must also be newer than the checkpoint.
                is_same = current[1] == logged_time or current[1] <= finished_at
            if not is_same:
                changed.append(path)
        if changed:
            raise DataError(
                f"{len(changed):,} input file(s), such as {min(changed)}, changed after they were "
                f"scored, so the checkpoint {self._checkpoint.location} would keep their old "
                "results. Nothing was changed. Give new rows a new file, or choose a new "
                "checkpoint and output."
            )

    def record(self) -> None:
        """Record the files that are new, or that were mended before they were scored."""
        new = (item for item in self._current.items() if self._recorded.get(item[0]) != item[1])
        while files := dict(itertools.islice(new, _FILES_IN_A_RECORD)):
            self._checkpoint.append(INPUTS, {"run": self._run, "files": files})

    def _finished_files(self, batch: int) -> dict[str, int]:
        """Return {path: the time that Spark logged} for the files whose results are committed."""
        offsets = self._checkpoint.read_spark_log(f"offsets/{batch}")
        last = max((offset.get("logOffset", -1) for offset in offsets), default=-1)
        entries = self._checkpoint.read_spark_log("sources/0")
        return {
            _path(entry["path"]): entry["timestamp"]
            for entry in entries
            if entry["batchId"] <= last
        }


def _current_versions(data: Input) -> dict[str, Version]:
    """Return {path: version}. It is empty for a format whose own log tracks its changes."""
    spark = data.raw.sparkSession
    location: str | None = data.place.location
    format = data.place.format
    if format == TABLE:
        table = find_table(spark, data.place.location)
        location = table.location if table else None
        format = str(table and table.provider).lower()
    if location is None or format in TRANSACTIONAL or not data.raw.inputFiles():
        return {}
    options = {**data.place.options, "recursivefilelookup": "true"}
    files = spark.read.options(**options).load(location, "binaryFile")
    versions = {_path(uri): _EMPTY for uri in files.inputFiles()}
    file_rows = files.select("_metadata.file_path", "length", F.unix_millis("modificationTime"))
    return versions | {_path(uri): [size, time] for uri, size, time in file_rows.collect()}


def _path(uri: str) -> str:
    return unquote(urlsplit(uri).path)
