"""sparkml-infer score"""

import re
import time
from dataclasses import replace
from functools import partial
from typing import Any

import click

from sparkml_infer.cli import common, values
from sparkml_infer.cli.flags import InputFlags, StageFlags, input_options, stage_options
from sparkml_infer.cli.session import shows_progress, start_spark
from sparkml_infer.cli.values import config_option
from sparkml_infer.datasets.checkpoints import open_checkpoint, write_resumably
from sparkml_infer.datasets.flattening import with_write_options
from sparkml_infer.datasets.formats import content_column, open_input
from sparkml_infer.datasets.outputs import (
    check_apart,
    check_writable,
    takes_table_job,
    with_format_of_table,
    write,
    write_table_job,
)
from sparkml_infer.datasets.places import DatasetLocation, output_place
from sparkml_infer.datasets.reading import ReadContext
from sparkml_infer.datasets.scoring import Scoring
from sparkml_infer.datasets.text_columns import needed_columns
from sparkml_infer.params.converters import names_or_empty
from sparkml_infer.params.declaration import checked
from sparkml_infer.spark.outcomes import Outcome
from sparkml_infer.stages.base import OnnxStage

_PACING_OPTIONS = ("latestfirst", "maxbytespertrigger", "maxfileage", "maxfilespertrigger")
#: Spark's settings of values and files, and not those of speed.
_DECIDING_CONF = re.compile(
    r"spark\.sql\.(ansi|avro|caseSensitive|csv|files\.ignore|json|legacy|orc|parquet|session"
    r"|sources\.partitionColumn|timestampType)"
)


@click.command()
@config_option
@input_options
@click.option("--output", "target", required=True, help="A folder for the results, or a table.")
@click.option(
    "--write-format",
    help="parquet, csv, tsv, json, orc, table, or another of Spark's. Default: by the output's "
    "name, else parquet.",
)
@common.pairs_option("--write-option", "write_options", "An option of Spark's writer.")
@click.option(
    "--keep-cols",
    type=click.UNPROCESSED,
    metavar="A,B",
    help="The input's columns to write before the results. Default: all.",
)
@click.option("--where", metavar="SQL", help="A condition on the input's rows.")
@click.option(
    "--partition-by",
    type=click.UNPROCESSED,
    metavar="A,B",
    help="The columns that a new output is partitioned by.",
)
@click.option(
    "--key-cols",
    type=click.UNPROCESSED,
    metavar="A,B",
    help="Bring a Delta or Iceberg table up to date, scoring only the new and changed rows.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace an earlier output once the new one is whole."
)
@click.option("--checkpoint", help="A folder that lets the same command resume after a kill.")
@common.conf_option
@common.verbose_option
@stage_options
def score(
    target: str,
    write_format: str | None,
    write_options: dict[str, str],
    keep_cols: Any,
    where: str | None,
    partition_by: Any,
    key_cols: Any,
    overwrite: bool,
    checkpoint: str | None,
    conf: dict[str, str],
    task: str,
    **flags: Any,
) -> None:
    """Score a data set, and write it with the results appended."""
    source = InputFlags.given(flags)
    chosen = StageFlags.given(task, flags)
    keep = _column_names("--keep-cols", keep_cols)
    partitions = _column_names("--partition-by", partition_by) or []
    keys = _column_names("--key-cols", key_cols) or []
    if checkpoint and (keys or partitions):
        raise click.UsageError(
            "--checkpoint goes with neither --partition-by nor --key-cols, which resumes by itself."
        )
    output = output_place(target, write_format or ("delta" if keys else None), write_options)
    spark = start_spark(conf, [source.format, output.format])
    staging_dir = chosen.params.get("stagingDir")
    if (overwrite or keys) and write_format is None and checkpoint is None:
        output = with_format_of_table(spark, output)
    output = with_write_options(output)

    check_apart(spark, source.named, output, checkpoint, ())
    resumed = None
    has_table_flags = bool(where is not None or partitions or keys)
    is_table_job = checkpoint is None and takes_table_job(spark, output, has_table_flags)
    if keys and not is_table_job:
        raise click.UsageError(f"--key-cols needs Delta or Iceberg, and not {output.format}.")
    if checkpoint is not None:
        resumed = open_checkpoint(spark, checkpoint, source.named, output)
    elif not is_table_job:
        check_writable(spark, output, overwrite, str(chosen.params["model"]), staging_dir)

    if shows_progress():
        click.echo("Reading the input and the model", err=True)
    place = source.place(spark)
    stage = chosen.stage(content_column(place))
    if resumed and resumed.has_earlier_defaults:
        stage._keep_earlier_defaults()
    needed = partial(needed_columns, stage._request())
    with ReadContext(spark, staging_dir, bool(resumed), source.skip_lines, needed) as reading:
        data = open_input(reading, place)
        check_apart(spark, place, output, checkpoint, data.raw.inputFiles())
        if shows_progress():
            click.echo("Scoring", err=True)
            stage.setLogEvery(chosen.params.get("logEvery", 0))  # They would break Spark's bar.

        scoring = Scoring(data, stage._request(), keep, source.decimal_comma, reading, where)
        start = time.perf_counter()
        if is_table_job:
            job = stage._table_job(scoring.request, keep, where, partitions, keys, overwrite)
            outcome = write_table_job(scoring, output, replace(job, on_commit=_show_commit))
        elif resumed is None:
            outcome = write(scoring, output, overwrite, partitions)
        else:
            noted = _resume_flags(source, place, output, conf, stage)
            settings = chosen.resume_settings(stage) | ({} if where is None else {"--where": where})
            outcome = write_resumably(scoring, place, output, resumed, settings, noted)
    click.echo(_summary(outcome, time.perf_counter() - start, output))


def _resume_flags(
    source: InputFlags,
    place: DatasetLocation,
    output: DatasetLocation,
    conf: dict[str, str],
    stage: OnnxStage,
) -> dict[str, Any]:
    """Return the flags, other than Params, that must stay the same for a job to be resumed."""
    options = {key: value for key, value in place.options.items() if key not in _PACING_OPTIONS}
    flags = {
        "--separator": options.pop("sep", ","),
        "--encoding": options.pop("encoding", None),
        "--decimal-comma": source.decimal_comma,
        "--skip-lines": source.skip_lines,
        "--read-option": options,
        "--write-option": dict(output.options),
        "--conf": {key: value for key, value in conf.items() if _DECIDING_CONF.match(key)},
        "files beside the model": {
            name: path.stem for name, path in stage._pinned_model().companions.items()
        },
    }
    # A job that failed at a row may go on without such rows, but then always in the same way.
    handling = stage.getHandleInvalid()
    if handling == "error":
        return flags
    return flags | {"--handle-invalid": handling}


def _column_names(flag: str, flag_value: Any) -> list[str] | None:
    if flag_value is None:
        return None
    return list(checked(flag, names_or_empty, values.parse_flag(flag, values.names, flag_value)))


def _show_commit(done: int, total: int) -> None:
    click.echo(f"Committed {done:,} of {total:,} new and changed rows", err=True)


def _summary(outcome: Outcome, seconds: float, output: DatasetLocation) -> str:
    reason = ""
    if outcome.reason:
        reason = f" (such as: {outcome.reason})"
    return (
        f"Output: {output}\n"
        f"Rows scored: {outcome.scored:,}\n"
        f"Rows without a result: {outcome.unscored:,}{reason}\n"
        f"Rows a second: {(outcome.scored + outcome.unscored) / seconds:,.1f}\n"
        f"Device: {outcome.device}"
    )
