"""The kinds of Spark that tests run on. All listen on loopback and have 1 GB heaps."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from sparkml_infer.spark.frames import MAX_RECORDS
from sparkml_infer.spark.transports import COLUMNAR_INPUT
from tests.support.machines import TREE_PACKAGES, WORKER_PACKAGES, pretend_gpus, python_with

CONF = Path(__file__).parents[2] / "conf"
ON_WORKERS = str(Path(__file__).parent / "on_workers")
SPARK_SUBMIT = Path(pyspark.__file__).parent / "bin" / "spark-submit"
# The jobs are tiny, so the optimising compiler and a concurrent collector cost more than they save.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
CLASS_ARCHIVE = Path(sys.prefix, "spark.jsa")  # The Makefile says how it is made.
if CLASS_ARCHIVE.exists():
    QUICK_JVM += f" -XX:SharedArchiveFile={shlex.quote(str(CLASS_ARCHIVE))} -Xlog:disable"
CONNECTOR_JARS = Path(os.environ.get("CONNECTOR_JARS", Path(sys.prefix, "connectors", "jars")))
HAS_ICEBERG = any(CONNECTOR_JARS.glob("*iceberg*"))
# The clusters keep PySpark's daemon, because some of their tests take the workers' packages away.
WARM_WORKERS = {
    "spark.python.daemon.module": "warm_daemon",
    "spark.executorEnv.PYTHONPATH": ON_WORKERS,
}


def settings(folder):
    return {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.executor.extraJavaOptions": QUICK_JVM,
    }


@contextlib.contextmanager
def classic(master, folder, more=None):
    builder = SparkSession.builder.master(master).config(map=settings(folder) | (more or {}))
    with builder.getOrCreate() as session:
        session.sparkContext.setLogLevel("OFF")
        yield session


def local(folder):
    return classic("local[2]", folder, WARM_WORKERS)


def cluster(folder):
    """Two executor processes, whose Python has the runtime, and neither Numba nor this package."""
    os.environ["PYSPARK_PYTHON"] = python_with(folder / "python", WORKER_PACKAGES)
    return classic("local-cluster[2,1,1024]", folder)


def gpu_cluster(folder):
    """Two executors on one machine with a pretended GPU each, and two tasks to a GPU."""
    os.environ.update(pretend_gpus(folder))
    os.environ["PYSPARK_PYTHON"] = python_with(folder / "python", WORKER_PACKAGES)
    more = {
        "spark.worker.resource.gpu.amount": "2",
        "spark.worker.resource.gpu.discoveryScript": str(CONF / "find-gpus.sh"),
        "spark.executor.resource.gpu.amount": "1",
        "spark.executor.cores": "2",
        "spark.task.resource.gpu.amount": "0.5",
    }
    return classic("local-cluster[1,4,2048]", folder, more)


def connector_settings(folder):
    """Delta, and whichever of Iceberg and S3A the Makefile has fetched for this Spark."""
    jars = sorted(map(str, CONNECTOR_JARS.glob("*.jar")))
    assert jars, "Run these tests with `make test-connectors` or `make test-delta`."
    delta = {
        "spark.driver.extraClassPath": os.pathsep.join(jars),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.codegen.wholeStage": "false",
    }
    iceberg = {
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(folder / "lake"),
        "spark.sql.catalog.lake.cache-enabled": "false",
    }
    return delta | iceberg if HAS_ICEBERG else delta


def connectors(folder):
    return classic("local[2]", folder, WARM_WORKERS | connector_settings(folder))


@contextlib.contextmanager
def connect(folder, more=None):
    """A server in a process and folder of its own, whose Python lacks this package too."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    binding = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    conf = settings(folder) | WARM_WORKERS | binding | (more or {})
    command = [
        *(SPARK_SUBMIT, "--master", "local[2]", "--driver-memory", "1g"),
        *(f"--conf={key}={value}" for key, value in conf.items()),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
    environment = os.environ | {
        "PYSPARK_PYTHON": python_with(folder / "python", WORKER_PACKAGES + TREE_PACKAGES),
        "PYTHONPATH": ON_WORKERS,  # Connect's workers do not get spark.executorEnv here.
        "SPARK_HOME": str(SPARK_SUBMIT.parents[1]),
    }
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not listens(port):
                assert server.poll() is None, (folder / "server.log").read_text()[-3000:]
                time.sleep(0.2)
            os.environ["SPARK_REMOTE"] = f"sc://127.0.0.1:{port}"
            session = SparkSession.builder.getOrCreate()
            yield session
            session.stop()
        finally:
            server.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def with_settings(spark, changed):
    before = {key: spark.conf.get(key, None) for key in changed}
    for key, value in changed.items():
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, value in before.items():
            spark.conf.unset(key) if value is None else spark.conf.set(key, value)


def restoring_settings(spark):
    """Those that a command or a function sets in the session."""
    return with_settings(spark, {MAX_RECORDS: None, COLUMNAR_INPUT: None})


def in_new_process(code, *arguments):
    """What `code` prints, given a `spark` of its own, or a new session of the Connect server."""
    start = """if True:
        import os, sys
        from pyspark.ml import PipelineModel
        from pyspark.sql import SparkSession
        from sparkml_infer import *
        builder = SparkSession.builder
        if "SPARK_REMOTE" not in os.environ:
            builder = builder.master("local[2]").config("spark.ui.enabled", "false")
        spark = builder.getOrCreate()
    """
    command = [sys.executable, "-c", start + code, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout.strip()


KINDS = {
    "local": local,
    "cluster": cluster,
    "gpu-cluster": gpu_cluster,
    "connect": connect,
    "connectors": connectors,
    "connectors-connect": lambda folder: connect(folder, connector_settings(folder)),
}
