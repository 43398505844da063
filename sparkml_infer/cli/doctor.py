"""sparkml-infer doctor"""

import contextlib

import click

from sparkml_infer.cli.common import verbose_option
from sparkml_infer.cli.session import start_spark
from sparkml_infer.diagnosis.doctor import doctor as diagnose
from sparkml_infer.errors import SparkMLInferError


@click.command()
@click.option("--staging-dir", help="A folder that driver and workers share, as for `score`.")
@click.option(
    "--timeout", default=300.0, show_default=True, help="Seconds for the executors to answer."
)
@verbose_option
def doctor(staging_dir: str | None, timeout: float) -> None:
    """Check Java, packages and GPUs on the driver and the executors. Exits with 1 on an error."""
    spark = None
    with contextlib.suppress(SparkMLInferError):  # Why it cannot start is among the findings.
        spark = start_spark()
    diagnosis = diagnose(spark, staging_dir=staging_dir, timeout=timeout)
    click.echo(diagnosis)
    raise SystemExit(0 if diagnosis.ok else 1)
