"""The SparkSession of a command, and stopping it on Ctrl-C or SIGTERM."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FrameType

from pyspark.sql import SparkSession

from sparkml_infer.cli.common import is_verbose
from sparkml_infer.diagnosis.machine import require_local_spark
from sparkml_infer.pyspark_internals import ERROR_LOGGERS

_HEAP_MEGABYTES_A_CORE = 512
_QUIET = Path(__file__).with_name("quiet-log4j2.properties")

interrupted = threading.Event()

_CANCEL_EVERY_SECONDS = 0.1


def shows_progress() -> bool:
    return sys.stderr.isatty()


def start_spark(
    conf: Mapping[str, str] | None = None, formats: Iterable[str | None] = ()
) -> SparkSession:
    """Return the session of spark-submit or SPARK_REMOTE, or else start one on loopback."""
    # We hand Spark Arrow-backed columns only, and test with pandas 3.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if not is_verbose():
        _hide_logged_traces()
    builder = SparkSession.builder
    settings = dict(conf or {})
    if "SPARK_REMOTE" in os.environ:
        os.environ.setdefault("SPARK_CONNECT_PROGRESS_BAR_ENABLED", str(int(shows_progress())))
        return builder.config(map={**settings}).getOrCreate()
    settings.setdefault("spark.ui.showConsoleProgress", str(shows_progress()).lower())
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return builder.config(map={**settings}).getOrCreate()

    require_local_spark()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    local = {
        "spark.app.name": "sparkml-infer",
        "spark.master": "local[*]",
        "spark.ui.enabled": "false",
        "spark.driver.memory": f"{max(os.cpu_count() or 2, 2) * _HEAP_MEGABYTES_A_CORE}m",
    }
    if "table" in (str(format).lower() for format in formats):  # As the pyspark shell does.
        local["spark.sql.catalogImplementation"] = "hive"
    if not is_verbose():
        local["spark.driver.defaultJavaOptions"] = f"-Dlog4j2.configurationFile={_QUIET.as_uri()}"
    spark = builder.config(map={**local, **settings}).getOrCreate()
    cancel_jobs_on_interrupt(spark)
    return spark


def _hide_logged_traces() -> None:
    for name in ERROR_LOGGERS:
        logging.getLogger(name).disabled = True


def cancel_jobs_on_interrupt(spark: SparkSession) -> None:
    """Cancel Spark's jobs on Ctrl-C or SIGTERM.

    An exception in the middle of a call to the JVM would break the connection to it.

    So that call is left to fail by itself, once its job is cancelled. A second signal raises.
    """

    def cancel() -> None:
        with contextlib.suppress(Exception):  # The JVM may have had the signal too.
            while True:  # The job may not have started yet.
                spark.sparkContext.cancelAllJobs()
                time.sleep(_CANCEL_EVERY_SECONDS)

    def handle(_: int, frame: FrameType | None) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()
        threading.Thread(target=cancel, daemon=True).start()
        callers = (
            caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame)
        )
        if not any(module.startswith("py4j") for module in callers):
            raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handle)
