"""The record in a checkpoint, which keeps another job from resuming it.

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
_RECORD = "job"


class Checkpoint:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self._spark, self.location = spark, location
        self._path = spark_path(spark, location)
        self.uri = self._path.qualified()
        self._record = f"{self.uri}/{_RECORD}"

    def has_commits(self) -> bool:
        return bool((self._path / "commits").names())

    def resumes(self, job: Mapping[str, Any]) -> bool:
        """False for a new checkpoint. An error if it is another job's."""
        if not list_files(self._spark, literal(self._record)):
            if self._path.exists() and self._path.names() not in ([], [_RECORD]):
                raise ParamError(f"{self.location} exists, and is no checkpoint of this command.")
            return False
        text = "".join(row[0] for row in self._spark.read.text(literal(self._record)).collect())
        try:
            saved = json.loads(text)
            version, earlier = saved["formatVersion"], dict(saved["job"])
        except (ValueError, KeyError, TypeError) as error:
            raise PersistenceError(
                f"The checkpoint {self.location} is damaged ({error!r})."
            ) from None
        if version != FORMAT_VERSION:
            raise PersistenceError(
                f"The checkpoint {self.location} has format version {version}, and this release "
                f"reads {FORMAT_VERSION}. Upgrade sparkml_infer."
            )
        # As JSON, since NaN is not equal to itself.
        if changed := [k for k in {**earlier, **job} if _json(earlier.get(k)) != _json(job.get(k))]:
            raise ParamError(
                f"The checkpoint {self.location} is that of a job with another {listing(changed)}. "
                "Repeat the first command, or choose a new checkpoint and output."
            )
        return True

    def start(self, job: Mapping[str, Any]) -> None:
        line = _json({"formatVersion": FORMAT_VERSION, "job": job})
        frame = self._spark.range(0, 1, 1, 1).select(F.lit(line))
        frame.write.mode("overwrite").text(self._record, compression="none")


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True)
