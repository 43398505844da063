"""Getting a model's files to the executors: once each, and never inside a task."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from pyspark import SparkContext, SparkFiles
from pyspark.sql import SparkSession

from sparkml_infer.model.bundle import ModelBundle

_lock = threading.Lock()
_shipped: WeakKeyDictionary[SparkContext, set[str]] = WeakKeyDictionary()


def ship(paths: Iterable[Path], spark: SparkSession) -> None:
    with _lock:
        shipped = _shipped.setdefault(spark.sparkContext, set())
        for path in paths:
            if path.name not in shipped:
                spark.sparkContext.addFile(path.as_uri())
                shipped.add(path.name)


def received(bundle: ModelBundle) -> ModelBundle:
    """The bundle as it lies on this worker."""
    return replace(bundle, folder=Path(SparkFiles.getRootDirectory()))
