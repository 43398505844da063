"""What a checkpoint records beside Spark's own progress. docs/command-line.md describes it."""

import json
from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.errors import ParamError, PersistenceError, format_names
from sparkml_infer.redaction import public_options, without_secrets
from sparkml_infer.sessions import setting
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.paths import list_files, literal, whole_files

FORMAT_VERSION = 1
INPUTS = "inputs"
_JOB = "job"
_NOTES = "notes"
_FOLLOWS_MODEL = "followsModel"
_SPARKS_OWN = ("commits", "metadata", "offsets", "sources")
_FLAGS_WITH_OPTIONS = ("--conf", "--read-option", "--write-option")


class Checkpoint:
    """The folder in which a job records what it is and how far it has come."""

    def __init__(self, spark: SparkSession, location: str) -> None:
        self._spark = spark
        self.location = location
        self._path = spark_path(spark, location)
        self.uri = self._path.qualified()
        self._existed = self._path.exists()
        jobs = []
        if self._existed:
            jobs = list(map(self._job_of, self.read(_JOB)))
        if not jobs and self._existed and self._path.names() not in ([], [_JOB]):
            raise ParamError(f"{self.location} exists, and is no checkpoint of this command.")
        notes = self.read(_NOTES) if jobs else []
        self._holds_secrets = any(self._public(record) != record for record in jobs + notes)
        #: None for a new checkpoint.
        self._job = self._public(jobs[0]) if jobs else None
        #: What runs have noted since. Notes are only added, so a kill cannot lose one.
        self.notes = self._public({key: value for note in notes for key, value in note.items()})

    @property
    def resumes(self) -> bool:
        return self._job is not None

    @property
    def has_earlier_defaults(self) -> bool:
        """Whether release 0.2 or an earlier one began the job, whose rows must stay comparable."""
        return self._job is not None and _FOLLOWS_MODEL not in self._job

    def last_batch(self, log: str) -> int:
        """Return the last batch in Spark's log of "offsets" or of "commits", or else -1."""
        names = (self._path / log).names() or []
        return max((int(name) for name in names if name.isdigit()), default=-1)

    def modified(self, path: str) -> int:
        """Return when one of its files was last changed, in milliseconds."""
        file = whole_files(self._spark, literal(f"{self.uri}/{path}"))
        ((time,),) = file.agg(F.max(F.unix_millis("modificationTime"))).collect()
        return int(time or 0)

    def check_is_for(self, job: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        """Refuse another job's checkpoint. A flag that it did not note may have any value."""
        if self._job is None:
            return
        flags = self._public(flags)
        if not self.has_earlier_defaults:
            job = {**job, _FOLLOWS_MODEL: True}
        # As JSON, since NaN is not equal to itself.
        changed = [
            key for key in {**self._job, **job} if _json(self._job.get(key)) != _json(job.get(key))
        ]
        changed += [
            key for key, value in flags.items() if _json(self.notes.get(key, value)) != _json(value)
        ]
        if changed:
            raise ParamError(
                f"The checkpoint {self.location} is that of a job with another "
                f"{format_names(changed)}. Repeat the first command, or choose a new checkpoint "
                "and output."
            )

    def start(self, job: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        """Record a new job, or remove the credentials that an earlier release stored."""
        if self._job is None:
            self.append(
                _JOB, {"formatVersion": FORMAT_VERSION, "job": {**job, _FOLLOWS_MODEL: True}}
            )
        elif self._holds_secrets:
            self._replace(_JOB, {"formatVersion": FORMAT_VERSION, "job": self._job})
            self._replace(_NOTES, self.notes)
        self.note(self._public(flags))

    def note(self, notes: Mapping[str, Any]) -> None:
        if new := {key: value for key, value in notes.items() if key not in self.notes}:
            self.append(_NOTES, new)
            self.notes |= new

    def remove(self) -> None:
        """Remove a checkpoint that this run began. Whatever else lay in its folder stays."""
        entries = (self._path / name for name in (_JOB, _NOTES, INPUTS, *_SPARKS_OWN))
        for path in entries if self._existed else [self._path]:
            path.delete()

    def append(self, folder: str, record: Mapping[str, Any]) -> None:
        frame = self._spark.range(0, 1, 1, 1).select(F.lit(_json(record)))
        frame.write.mode("append").text(f"{self.uri}/{folder}", compression="none")

    def read(self, folder: str) -> list[dict[str, Any]]:
        """Return the JSON object of each file in one of the checkpoint's folders."""
        if not list_files(self._spark, literal(f"{self.uri}/{folder}")):
            return []
        return self._parsed(self._texts(folder)) or [{}]

    def read_spark_log(self, path: str) -> list[dict[str, Any]]:
        """Return the entries in one of Spark's own logs, whose files start with a version."""
        if not (self._path / path).exists():
            return []
        lines = (line for text in self._texts(path) for line in text.splitlines())
        return self._parsed([line for line in lines if line.startswith("{")])

    def _texts(self, path: str) -> list[str]:
        files = self._spark.read.text(literal(f"{self.uri}/{path}"), wholetext=True)
        return [row[0] for row in files.collect()]

    def _parsed(self, texts: list[str]) -> list[dict[str, Any]]:
        try:
            return [dict(json.loads(text)) for text in texts]
        except (ValueError, TypeError) as error:
            raise self._damaged(error) from None

    def _replace(self, folder: str, record: Mapping[str, Any]) -> None:
        """Add the new record before the old ones go, so that a kill loses nothing."""
        earlier = (self._path / folder).names() or []
        self.append(folder, record)
        for name in earlier:
            if name.startswith("part-"):
                (self._path / folder / name).delete()

    def _public(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Return a job or its notes without credentials, which may change between runs."""
        public = dict(record)
        for flag in public.keys() & _FLAGS_WITH_OPTIONS:
            options = public_options(public[flag]).items()
            public[flag] = {key: value for key, value in options if not self._is_redacted(key)}
        if public.get("pathRoot"):
            public["pathRoot"] = without_secrets(public["pathRoot"])
        return public

    def _is_redacted(self, key: str) -> bool:
        """Return whether the session's own pattern, which is in Java's syntax, matches a key."""
        pattern = setting(self._spark, "spark.redaction.regex")
        return bool(pattern and self._spark.range(1).where(F.lit(key).rlike(pattern)).count())

    def _job_of(self, record: Mapping[str, Any]) -> dict[str, Any]:
        try:
            version = record["formatVersion"]
            job = dict(record["job"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from None
        if version != FORMAT_VERSION:
            raise PersistenceError(
                f"The checkpoint {self.location} has format version {version}, and this release "
                f"reads {FORMAT_VERSION}. Upgrade sparkml_infer."
            )
        return job

    def _damaged(self, error: Exception) -> PersistenceError:
        return PersistenceError(f"The checkpoint {self.location} is damaged ({error}).")


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True)
