"""The command group, and turning failures into a few lines."""

import re
from typing import Any

import click
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkml_infer.cli.demo import demo
from sparkml_infer.cli.inspect import inspect
from sparkml_infer.cli.score import score
from sparkml_infer.errors import InvalidRowError, SparkMLInferError
from sparkml_infer.spark.failures import worker_error


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SparkMLInferError as error:
            raise click.ClickException(str(error)) from error
        except (PySparkException, Py4JJavaError) as error:
            raise click.ClickException(_explain(error)) from error


def _explain(failure: Exception) -> str:
    error = worker_error(failure)
    if isinstance(error, InvalidRowError):
        return f"{error} The flag for that is --error-col."
    # Spark wraps the real cause in several layers, each with a trace.
    causes = re.findall(r"^Caused by: \S+ (.*)$", str(failure), re.MULTILINE)
    own_lines = (line for line in str(failure).splitlines() if not line.startswith("\t"))
    return str(error or (causes[-1] if causes else "\n".join(own_lines)))


@click.group(cls=_Commands, commands=[score, inspect, demo])
@click.version_option(package_name="sparkml_infer")
def main() -> None:
    """Score Spark DataFrames with ONNX models."""
