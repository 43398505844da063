import os
import tempfile
import warnings
from pathlib import Path

import click
import onnxruntime
import pandas
import pyarrow
import pyspark

from benchmarks.gpu import report_gpu
from benchmarks.images import Images
from benchmarks.memory import report_memory
from benchmarks.session import start_spark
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


#: A GPU needs more rows to be timed, and its peer larger batches.
ON_GPU: dict[str, Workload] = WORKLOADS | {
    "text": Text(rows=64_000, peer_batch_sizes=(32, 128, 256)),
    "images": Images(rows=3200, peer_batch_sizes=(8, 32, 128)),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=5, show_default=True, help="Timed runs of each contender.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option(
    "--tasks", multiple=True, default=(1, 4, 16), show_default=True, help="Tasks that share a GPU."
)
@click.option("--memory/--no-memory", default=True, help="On a CPU, also measure worker memory.")
def main(
    names: tuple[str, ...], rounds: int, device: str, tasks: tuple[int, ...], memory: bool
) -> None:
    """Run the named workloads, or all of them."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    workloads = [(ON_GPU if device == "cuda" else WORKLOADS)[name] for name in names or WORKLOADS]
    versions = (f"{m.__name__} {m.__version__}" for m in (pyspark, pyarrow, pandas, onnxruntime))
    print(f"{device}, {os.cpu_count()} cores, {', '.join(versions)}")
    with tempfile.TemporaryDirectory() as folder:
        if device == "cpu":
            report_cpu(workloads, Path(folder), rounds, memory)
            return
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # Or our workers would spread out.
        for workload in workloads:
            model = workload.write_model(Path(folder))
            for count in tasks:
                report_gpu(workload, model, count, rounds)


def report_cpu(workloads: list[Workload], folder: Path, rounds: int, memory: bool) -> None:
    cores, mlps = os.cpu_count() or 1, [each for each in workloads if isinstance(each, Mlp)]
    with start_spark(cores) as spark:
        for workload in workloads:
            report_speed(spark, workload, folder, rounds)
    if memory and mlps:
        print("\nPeak resident memory of a worker")
        with start_spark(cores, reuse_workers=False) as spark:
            for workload in mlps:
                for transport in ("auto", "pandas"):
                    report_memory(spark, workload, folder, transport)


if __name__ == "__main__":
    main()
