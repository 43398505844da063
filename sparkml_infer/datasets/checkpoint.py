"""The records in a checkpoint, which keep another job from resuming it.

docs/command-line.md describes the format.
"""

import json
from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.errors import ParamError, PersistenceError, listing
from sparkml_infer.spark.listing import list_files, literal
from sparkml_infer.spark.storage import spark_path

FORMAT_VERSION = 1
_JOB, _NOTES = "job", "notes"
_SPARKS_OWN = ("commits", "metadata", "offsets", "sources")


class Checkpoint:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self._spark, self.location = spark, location
        self._path = spark_path(spark, location)
        self.uri = self._path.qualified()
        self._existed = self._path.exists()
        records = self._read(_JOB) if self._existed else []
        if not records and self._existed and self._path.names() not in ([], [_JOB]):
            raise ParamError(f"{self.location} exists, and is no checkpoint of this command.")
        #: None for a new checkpoint.
        self._job = self._job_of(records[0]) if records else None
        #: What runs have noted since. Notes are only added, so a kill cannot lose one.
        self.notes = (
            {k: v for each in self._read(_NOTES) for k, v in each.items()} if records else {}
        )

    @property
    def resumes(self) -> bool:
        return self._job is not None

    def last_batch(self, log: str) -> int:
        """The last in Spark's log of "offsets" (started) or "commits" (finished), or else -1."""
        names = (self._path / log).names() or []
        return max((int(name) for name in names if name.isdigit()), default=-1)

    def check_is_for(self, job: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        """A flag that an earlier run did not note may have any value."""
        if self._job is None:
            return
        # As JSON, since NaN is not equal to itself.
        changed = [k for k in {**self._job, **job} if _json(self._job.get(k)) != _json(job.get(k))]
        changed += [k for k, v in flags.items() if _json(self.notes.get(k, v)) != _json(v)]
        if changed:
            raise ParamError(
                f"The checkpoint {self.location} is that of a job with another {listing(changed)}. "
                "Repeat the first command, or choose a new checkpoint and output."
            )

    def start(self, job: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        if self._job is None:
            self._append(_JOB, {"formatVersion": FORMAT_VERSION, "job": job})
        self.note(flags)

    def note(self, notes: Mapping[str, Any]) -> None:
        if new := {key: value for key, value in notes.items() if key not in self.notes}:
            self._append(_NOTES, new)
            self.notes |= new

    def remove(self) -> None:
        """For one that this run began. Whatever else lay in its folder stays."""
        entries = (self._path / name for name in (_JOB, _NOTES, *_SPARKS_OWN))
        for path in entries if self._existed else [self._path]:
            path.delete()

    def _append(self, folder: str, record: Mapping[str, Any]) -> None:
        frame = self._spark.range(0, 1, 1, 1).select(F.lit(_json(record)))
        frame.write.mode("append").text(f"{self.uri}/{folder}", compression="none")

    def _read(self, folder: str) -> list[dict[str, Any]]:
        pattern = literal(f"{self.uri}/{folder}")
        if not list_files(self._spark, pattern):
            return []
        try:
            lines = (row[0] for row in self._spark.read.text(pattern, wholetext=True).collect())
            return [dict(json.loads(line)) for line in lines] or [{}]
        except (ValueError, TypeError) as error:
            raise self._damaged(error) from None

    def _job_of(self, record: Mapping[str, Any]) -> dict[str, Any]:
        try:
            version, job = record["formatVersion"], dict(record["job"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from None
        if version != FORMAT_VERSION:
            raise PersistenceError(
                f"The checkpoint {self.location} has format version {version}, and this release "
                f"reads {FORMAT_VERSION}. Upgrade sparkml_infer."
            )
        return job

    def _damaged(self, error: Exception) -> PersistenceError:
        return PersistenceError(f"The checkpoint {self.location} is damaged ({error!r}).")


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True)
