"""sparkml-infer profile"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from sparkml_infer.cli import common
from sparkml_infer.cli.common import DRIFT_EXIT_CODE
from sparkml_infer.cli.flags import InputFlags, StageFlags, input_options, stage_options
from sparkml_infer.cli.session import start_spark
from sparkml_infer.cli.values import config_option
from sparkml_infer.datasets.formats import content_column, open_input
from sparkml_infer.datasets.reading import ReadContext
from sparkml_infer.datasets.scoring import adding_hint, with_numbers
from sparkml_infer.datasets.text_columns import needed_columns
from sparkml_infer.errors import DataError
from sparkml_infer.monitoring.drift import measure_drift
from sparkml_infer.monitoring.report import ScoringReport, check_may_replace, save_bytes

_WRITERS: dict[str, Callable[[ScoringReport, Path], None]] = {
    ".json": ScoringReport.save,
    ".html": ScoringReport.save_html,
    ".sbe": lambda report, path: save_bytes(path, report.to_sbe()),
}


@click.command()
@config_option
@input_options
@click.option(
    "--output",
    "targets",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .json, .html or .sbe file on this machine. Repeat it for several.",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier reports.")
@click.option("--baseline", help="An earlier JSON report to compare with.")
@click.option(
    "--max-drift",
    type=float,
    help=f"Exit with {DRIFT_EXIT_CODE} if a stability index is above this. 0.25 is usual.",
)
@click.option("--tensor", "tensors", multiple=True, help="An inner tensor to count. Repeatable.")
@click.option("--weights", is_flag=True, help="Count the model's weights too.")
@common.conf_option
@common.verbose_option
@stage_options
def profile(
    targets: tuple[Path, ...],
    overwrite: bool,
    baseline: str | None,
    max_drift: float | None,
    tensors: tuple[str, ...],
    weights: bool,
    conf: dict[str, str],
    task: str,
    **flags: Any,
) -> None:
    """Score a data set, and report on its rows, time, distributions and drift."""
    source = InputFlags.given(flags)
    chosen = StageFlags.given(task, flags)
    if max_drift is not None and not (baseline and max_drift >= 0):
        raise click.UsageError("--max-drift takes a number of 0 or more, and needs --baseline.")
    for target in targets:
        _check_target(target, overwrite)
    earlier = None
    if baseline is not None:
        earlier = ScoringReport.load(baseline)
    spark = start_spark(conf, [source.format])
    place = source.place(spark)
    stage = chosen.stage(content_column(place))
    needed = partial(needed_columns, stage._request())
    staging_dir = chosen.params.get("stagingDir")
    with ReadContext(spark, staging_dir, False, source.skip_lines, needed) as reading:
        data = open_input(reading, place)
        with adding_hint(data):
            frame = with_numbers(reading, data, stage._request(), source.decimal_comma)
            report = stage.profile(frame, earlier, tensors=tensors, weights=weights)
    click.echo(report)
    for target in targets:
        if not report.rows and target.expanduser().exists():
            raise DataError(f"The input has no rows, so the earlier report {target} stays.")
    for target in targets:
        _WRITERS[target.suffix.lower()](report, target)
        click.echo(f"Wrote {target}")
    if earlier is not None:
        if not report.rows:
            raise DataError("The input has no rows, so there is nothing to compare.")
        _judge_drift(measure_drift(report, earlier).indices, max_drift)


def _check_target(target: Path, overwrite: bool) -> None:
    """Check that a report can be saved, before a job that may take hours."""
    if target.suffix.lower() not in _WRITERS:
        raise click.UsageError(f"--output {target} must end in one of {', '.join(_WRITERS)}.")
    if not target.expanduser().parent.is_dir():
        raise click.UsageError(f"--output {target} is not in a folder of this machine.")
    if target.expanduser().exists() and not overwrite:
        raise click.UsageError(f"--output {target} already exists. Add --overwrite to replace it.")
    check_may_replace(target)


def _judge_drift(indices: Mapping[str, float], limit: float | None) -> None:
    if limit is not None and (past := sum(index > limit for index in indices.values())):
        click.echo(f"{past} of {len(indices)} columns have drifted past {limit}.", err=True)
        raise SystemExit(DRIFT_EXIT_CODE)
