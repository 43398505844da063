"""Getting this package and a model's files to the executors: once each, and never inside a task."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import SparkSession

from sparkml_infer.pyspark_internals import cloudpickle as cloudpickle
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.spark import bootstrap, package
from sparkml_infer.storage import store
from sparkml_infer.storage.store import copy_to_staging

cloudpickle.register_pickle_by_value(bootstrap)

_lock = threading.Lock()
_shipped: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Shipment:
    archive: str
    files: Sequence[str]
    staging_dir: str | None

    def carry(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function for a worker that lacks this package. It is first given the folder."""
        pickled = cloudpickle.dumps(function)
        return functools.partial(bootstrap.run, self.archive, self.files, self.staging_dir, pickled)


def ship(paths: Sequence[Path], spark: SparkSession, staging_dir: str | None = None) -> Shipment:
    everything = [_stored_archive(), *paths]
    with _lock:
        if staging_dir is None:
            _send(everything, spark)
        else:
            copy_to_staging(everything, Path(staging_dir))
    return Shipment(_stored_archive().name, [path.name for path in paths], staging_dir)


def _send(paths: Sequence[Path], spark: SparkSession) -> None:
    shipped = _shipped.setdefault(spark if is_connect(spark) else spark.sparkContext, set())
    for path in paths:
        if path.name not in shipped:
            if is_connect(spark):
                spark.addArtifact(path.as_uri(), file=True)
            else:
                spark.sparkContext.addFile(path.as_uri())
            shipped.add(path.name)


@store.cached(lambda path: [path])
def _stored_archive() -> Path:
    return store.put_bytes(package.archive(), ".zip")
