import os
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import click
import onnxruntime
from pyspark.sql import SparkSession

from benchmarks.memory import report_memory
from benchmarks.speed import report_speed
from benchmarks.workloads import WORKLOADS


def start_spark(*, reuse_workers: bool) -> SparkSession:
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    spark = (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", "4g")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.python.worker.reuse", reuse_workers)
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")
    return spark


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=5, show_default=True, help="Timed runs of each contender.")
@click.option("--memory/--no-memory", default=True, help="Also measure worker memory.")
def main(names: tuple[str, ...], rounds: int, memory: bool) -> None:
    """Run the named workloads, or all of them."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    workloads = [WORKLOADS[name] for name in names or WORKLOADS]
    versions = ", ".join(f"{name} {version(name)}" for name in ("pyspark", "pyarrow", "pandas"))
    print(f"{os.cpu_count()} cores, {versions}, onnxruntime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        with start_spark(reuse_workers=True) as spark:
            for workload in workloads:
                report_speed(spark, workload, Path(folder), rounds)
        if memory:
            print("\nPeak resident memory of a worker")
            with start_spark(reuse_workers=False) as spark:
                for workload in workloads:
                    for transport in ("auto", "pandas"):
                        report_memory(spark, workload, Path(folder), transport)


if __name__ == "__main__":
    main()
