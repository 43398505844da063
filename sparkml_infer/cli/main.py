"""The command group, and turning failures into a few lines."""

import importlib
from typing import Any

import click
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkml_infer.errors import InvalidRowError, SparkMLInferError
from sparkml_infer.spark.failures import shortened, worker_error

_COMMANDS = ["demo", "doctor", "inspect", "profile", "score"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Imported on demand, so that `doctor` runs where the runtime is broken."""
        if cmd_name not in _COMMANDS:
            return None
        try:
            module = importlib.import_module(f"{__package__}.{cmd_name}")
        except ImportError as error:
            raise click.ClickException(f"{error}. Run `sparkml-infer doctor`.") from error
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SparkMLInferError as error:
            raise click.ClickException(str(error)) from error
        except (PySparkException, Py4JJavaError) as error:
            is_bad_row = isinstance(worker_error(error), InvalidRowError)
            flag = " The flag for that is --error-col." if is_bad_row else ""
            raise click.ClickException(shortened(error) + flag) from error


@click.group(cls=_Commands)
@click.version_option(package_name="sparkml_infer")
def main() -> None:
    """Score Spark DataFrames with ONNX models."""
