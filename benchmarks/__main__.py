import os
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import onnxruntime
import pandas
import pyarrow
import pyspark

from benchmarks import synapse, tables
from benchmarks.chart import draw_chart
from benchmarks.contenders import Race
from benchmarks.csv_command import report_csv
from benchmarks.explaining import report_reasons, report_shap
from benchmarks.files import report_files, report_growth_of_files
from benchmarks.gpu import report_gpu
from benchmarks.images import Images
from benchmarks.kernel import report_kernel
from benchmarks.keyed import report_keyed, report_many_keys
from benchmarks.long_texts import report_chunks, report_entities
from benchmarks.memory import report_memory
from benchmarks.mlp import Mlp
from benchmarks.neural import NEURAL
from benchmarks.pipelines import PIPELINES, report_pipelines
from benchmarks.profiling import report_profiling
from benchmarks.scaling import report_driver_time, report_growth
from benchmarks.session import CORES, start_spark
from benchmarks.sharing import report_sharing
from benchmarks.speed import report_cold, report_warm
from benchmarks.speed_lines import report_speed_lines
from benchmarks.tabular import Tabular
from benchmarks.text import Text
from benchmarks.trees import Trees
from benchmarks.workloads import Workload, write_data

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in [
        Mlp("wide-out", rows=500_000, width_in=32, width_out=128),
        Mlp("wide-in", rows=1_000_000, width_in=384, width_out=10, kept=("id",)),
        Trees("trees", rows=1_000_000, kept=("id",)),
        Trees("trees-500", rows=500_000, kept=("id",), trees=500, leaves=127),
        Trees("trees-kept", rows=1_000_000),
        Text(),
        Images(),
    ]
}
#: A GPU needs more rows to be timed, and its peer larger batches.
ON_GPU: dict[str, Workload] = {
    **{name: each for name, each in WORKLOADS.items() if isinstance(each, Mlp)},
    "text": Text(rows=64_000, peer_batch_sizes=(32, 128, 256)),
    "images": Images(rows=3200, peer_batch_sizes=(8, 32, 128)),
}
#: From files to files. On the rows above, a job of ours would last about a second.
FILES: dict[str, Workload] = {
    f"files-{name}": replace(WORKLOADS[name], rows=rows)
    for name, rows in [
        ("wide-out", 2_000_000),
        ("wide-in", 2_000_000),
        ("trees", 4_000_000),
        ("trees-500", 2_000_000),
    ]
}
PARTS = [
    *WORKLOADS,
    *FILES,
    *PIPELINES,
    *NEURAL,
    "files-growth",
    "kernel",
    "shap",
    "reasons",
    *tables.PARTS,
    "synapse",
    "keyed",
    "many-keys",
    "growth",
    "csv",
    "chunks",
    "entities",
    "profile",
    "driver",
    "memory",
    "sharing",
    "logging",
]


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", default=5, show_default=True, help="Timed runs of each contender.")
@click.option("--cold/--no-cold", default=True, help="Also time first runs of the light models.")
@click.option("--chart", type=Path, help="Draw the light models' speed into this file.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option(
    "--tasks", multiple=True, default=(1, 4, 16), show_default=True, help="Tasks that share a GPU."
)
def main(
    parts: tuple[str, ...],
    rounds: int,
    cold: bool,
    chart: Path | None,
    device: str,
    tasks: tuple[int, ...],
) -> None:
    """Run the named parts, or all of them. A GPU runs only the workloads that are no trees."""
    parts = parts or tuple(PARTS)
    names = [name for name in parts if name in WORKLOADS]
    versions = (f"{m.__name__} {m.__version__}" for m in (pyspark, pyarrow, pandas, onnxruntime))
    print(f"{device}, {CORES} cores, {', '.join(versions)}")
    if device == "cuda":
        run_on_gpu([ON_GPU[name] for name in names if name in ON_GPU], tasks, rounds)
        return
    seconds = {name: run_on_cpu(WORKLOADS[name], rounds, cold) for name in names}
    if chart:
        draw_chart({n: s for n, s in seconds.items() if isinstance(WORKLOADS[n], Tabular)}, chart)
    for name in (name for name in parts if name in FILES):
        report_files(FILES[name], rounds)
    if pipelines := [PIPELINES[name] for name in parts if name in PIPELINES]:
        report_pipelines(pipelines, rounds)
    if "files-growth" in parts:
        report_growth_of_files(list(FILES.values()), rounds)
    if "kernel" in parts:
        report_kernel([WORKLOADS["trees"], WORKLOADS["trees-500"]], rounds)
    for name in (name for name in parts if name in tables.PARTS):
        tables.report_in_own_process(name, rounds)
    if "synapse" in parts:
        synapse.report_in_own_process(rounds)
    if "keyed" in parts:
        report_keyed(rounds)
    if "many-keys" in parts:
        report_many_keys()
    if "shap" in parts:
        report_shap(WORKLOADS["trees"], WORKLOADS["trees-500"], rounds)
    if "reasons" in parts:
        report_reasons(WORKLOADS["trees"], rounds)
    in_one_session = NEURAL | {
        "growth": report_growth,
        "csv": report_csv,
        "chunks": report_chunks,
        "entities": report_entities,
        "profile": lambda spark, rounds: report_profiling(spark, WORKLOADS["trees"], rounds),
        "driver": lambda spark, _: report_driver_time(spark),
    }
    if chosen := [in_one_session[name] for name in parts if name in in_one_session]:
        with start_spark(CORES) as spark:
            for report in chosen:
                report(spark, rounds)
    if "memory" in parts:
        report_memory([WORKLOADS["wide-out"], WORKLOADS["wide-in"]])
    if "sharing" in parts:
        report_sharing([WORKLOADS[name] for name in ("text", "images", "wide-in")], rounds)
    if "logging" in parts:
        report_speed_lines([WORKLOADS["wide-out"], WORKLOADS["trees"]])


def run_on_cpu(workload: Workload, rounds: int, cold: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        model, data = workload.write_model(Path(folder)), write_data(workload, Path(folder), CORES)
        with start_spark(CORES) as spark:
            seconds = report_warm(Race(spark, workload, model), data, rounds)
        if cold and isinstance(workload, Tabular):
            report_cold(workload, model, data, seconds)
        return seconds


def run_on_gpu(workloads: list[Workload], tasks: tuple[int, ...], rounds: int) -> None:
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # Or our workers would spread out.
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            model = workload.write_model(Path(folder))
            for count in tasks:
                report_gpu(workload, model, count, rounds)


if __name__ == "__main__":
    main()
