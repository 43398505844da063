import os
import sys
import tempfile
import warnings
from pathlib import Path

import click
import onnxruntime
import pandas
import pyarrow
import pyspark
from pyspark.sql import SparkSession

from benchmarks.images import Images
from benchmarks.memory import report_memory
from benchmarks.speed import report_speed
from benchmarks.tabular import Mlp, Trees
from benchmarks.text import Text
from benchmarks.workloads import Workload

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in [
        Mlp("wide-out", rows=200_000, width_in=32, width_out=128, keeps_input=True),
        Mlp("wide-in", rows=400_000, width_in=384, width_out=10, keeps_input=False),
        Trees(),
        Text(),
        Images(),
    ]
}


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
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--memory/--no-memory", default=True, help="Also measure worker memory.")
def main(names: tuple[str, ...], rounds: int, device: str, memory: bool) -> None:
    """Run the named workloads, or all of them."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    workloads = [WORKLOADS[name] for name in names or WORKLOADS]
    versions = (f"{m.__name__} {m.__version__}" for m in (pyspark, pyarrow, pandas, onnxruntime))
    print(f"{device}, {os.cpu_count()} cores, {', '.join(versions)}")
    with tempfile.TemporaryDirectory() as folder:
        with start_spark(reuse_workers=True) as spark:
            for workload in workloads:
                report_speed(spark, workload, Path(folder), rounds, device)
        if memory and any(isinstance(each, Mlp) for each in workloads):
            print("\nPeak resident memory of a worker")
            with start_spark(reuse_workers=False) as spark:
                for workload in (each for each in workloads if isinstance(each, Mlp)):
                    for transport in ("auto", "pandas"):
                        report_memory(spark, workload, Path(folder), transport)


if __name__ == "__main__":
    main()
