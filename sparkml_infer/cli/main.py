"""The command group."""

import importlib
import traceback
from typing import Any

import click

from sparkml_infer.cli.failures import INTERRUPTED_EXIT_CODE, explained
from sparkml_infer.cli.interrupts import interrupted
from sparkml_infer.cli.options import VERBOSE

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
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as failure:  # Spark's errors share no base class.
            if isinstance(failure, KeyboardInterrupt) or interrupted.is_set():
                click.echo("Interrupted.", err=True)
                raise SystemExit(INTERRUPTED_EXIT_CODE) from None
            if ctx.meta.get(VERBOSE):
                traceback.print_exc()
            command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
            raise explained(failure, {each.opts[0] for each in command.params}) from failure


@click.group(cls=_Commands)
@click.version_option(package_name="sparkml_infer")
def main() -> None:
    """Score Spark DataFrames with ONNX models."""
