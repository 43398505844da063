"""The command group, and turning failures into a few lines."""

from typing import Any

import click
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkml_infer.cli.demo import demo
from sparkml_infer.cli.inspect import inspect
from sparkml_infer.cli.score import score
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.spark.failures import worker_error


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SparkMLInferError as error:
            raise click.ClickException(str(error)) from error
        except (PySparkException, Py4JJavaError) as error:
            raise click.ClickException(str(worker_error(error) or _without_trace(error))) from error


def _without_trace(error: Exception) -> str:
    lines = (line for line in str(error).splitlines() if not line.startswith("\t"))
    return "\n".join(dict.fromkeys(filter(None, lines)))


@click.group(cls=_Commands, commands=[score, inspect, demo])
@click.version_option(package_name="sparkml_infer")
def main() -> None:
    """Score Spark DataFrames with ONNX models."""
