"""Stopping on Ctrl-C or SIGTERM, with the JVM still at hand to clean up."""

import contextlib
import signal
import threading
import time
import traceback
from types import FrameType

from pyspark.sql import SparkSession

interrupted = threading.Event()

_CANCEL_EVERY_SECONDS = 0.1


def cancel_jobs_on_interrupt(spark: SparkSession) -> None:
    """An exception in the middle of a call to the JVM would break the connection to it.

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
        callers = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
        if not any(module.startswith("py4j") for module in callers):
            raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handle)
