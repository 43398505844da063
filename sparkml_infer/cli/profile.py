"""sparkml-infer profile"""

from collections.abc import Callable, Mapping
from pathlib import Path

import click

from sparkml_infer.cli import options
from sparkml_infer.cli.reading import read_whole
from sparkml_infer.cli.session import start_spark
from sparkml_infer.monitoring.report import ScoringReport, write_whole
from sparkml_infer.stages.transformer import OnnxTransformer

DRIFT_EXIT_CODE = 3

_MOST_SHOWN = 10
_WRITERS: dict[str, Callable[[ScoringReport, Path], None]] = {
    ".json": ScoringReport.save,
    ".html": ScoringReport.save_html,
    ".sbe": lambda report, path: write_whole(path, report.to_sbe()),
}


@click.command()
@options.model_option
@options.input_option
@click.option(
    "--output",
    "targets",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .json, .html or .sbe file on this machine. Repeat it for several.",
)
@click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
@click.option("--baseline", help="The JSON report to take the edges from, and to compare with.")
@click.option(
    "--max-drift",
    type=float,
    help=f"Exit with {DRIFT_EXIT_CODE} if a stability index is above this. 0.25 is usual.",
)
@click.option("--tensor", "tensors", multiple=True, help="An inner tensor to count. Repeatable.")
@click.option("--weights", is_flag=True, help="Count the model's weights too.")
@options.input_cols_option
@options.output_col_option
@options.batch_size_option
@options.device_option
@options.staging_option
def profile(
    model: str,
    source: str,
    targets: tuple[Path, ...],
    overwrite: bool,
    baseline: str | None,
    max_drift: float | None,
    tensors: tuple[str, ...],
    weights: bool,
    input_cols: list[str] | None,
    output_col: str | None,
    batch_size: int | None,
    device: str,
    staging_dir: str | None,
) -> None:
    """Score a Parquet data set, and report on its rows, time, distributions and drift."""
    if max_drift is not None and not (baseline and max_drift >= 0):
        raise click.UsageError("--max-drift takes a number of 0 or more, and needs --baseline.")
    for target in targets:
        _check_target(target, overwrite)
    earlier = None if baseline is None else ScoringReport.load(baseline)
    spark = start_spark()
    stage = OnnxTransformer(
        model=model,
        inputCols=input_cols,
        outputCol=output_col,
        batchSize=batch_size,
        device=device,
        stagingDir=staging_dir,
    )
    report = stage.profile(read_whole(spark, source), earlier, tensors=tensors, weights=weights)
    click.echo(report)
    for target in targets:
        _WRITERS[target.suffix.lower()](report, target)
        click.echo(f"Wrote {target}")
    if earlier is not None:
        _judge_drift(report.compare(earlier), max_drift)


def _check_target(target: Path, overwrite: bool) -> None:
    """Before the job, which may take hours."""
    if target.suffix.lower() not in _WRITERS:
        raise click.UsageError(f"--output {target} must end in one of {', '.join(_WRITERS)}.")
    if not target.expanduser().parent.is_dir():
        raise click.UsageError(f"--output {target} is not in a folder of this machine.")
    if target.expanduser().exists() and not overwrite:
        raise click.UsageError(f"--output {target} already exists. Add --overwrite to replace it.")


def _judge_drift(indices: Mapping[str, float], limit: float | None) -> None:
    click.echo("Population stability index, the largest first:")
    for name, index in list(indices.items())[:_MOST_SHOWN]:
        click.echo(f"{index:9.3f}  {name!r}")
    if limit is not None and (past := sum(index > limit for index in indices.values())):
        click.echo(f"{past} of {len(indices)} histograms have drifted past {limit}.", err=True)
        raise SystemExit(DRIFT_EXIT_CODE)
