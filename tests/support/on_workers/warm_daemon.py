"""PySpark's daemon, without the work that takes most of a tiny job's time.

Spark replaces a worker after every error, and collects its garbage after every task. In Spark 3.5,
each task also reads the index of Spark's own archives again for every package imported from them.
This package is still left for each worker to import.
"""

import gc
import os
from importlib import import_module
from zipimport import zipimporter

from pyspark.daemon import manager

SPARKS_ARCHIVES = os.environ.get("PYTHONPATH", "").split(os.pathsep)
read_index = zipimporter.invalidate_caches


def read_index_unless_sparks(importer):
    if importer.archive not in SPARKS_ARCHIVES:
        read_index(importer)


if __name__ == "__main__":
    zipimporter.invalidate_caches = read_index_unless_sparks
    for name in ("pandas", "pyarrow.compute", "pyarrow.parquet", "pyspark.ml", "pyspark.worker"):
        import_module(name)
    gc.freeze()
    manager()
