"""The command group, which turns a failure into a few lines and an exit code."""

import importlib
import re
import traceback
from collections.abc import Container
from typing import Any

import click

from sparkml_infer.cli.common import (
    INTERRUPTED_EXIT_CODE,
    SECRETS,
    VERBOSE,
    flag_for,
    remember_secrets,
)
from sparkml_infer.cli.session import interrupted
from sparkml_infer.errors import (
    ParamError,
    SparkMLInferError,
    advice_on_files,
    shortened,
    worker_error,
)
from sparkml_infer.redaction import scrubbed

_COMMANDS = ["demo", "doctor", "inspect", "profile", "score"]

_MOST_LINES = 4
_MOST_CHARACTERS = 800
_QUOTED_OR_PARAM = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w=/.-])(?<!option )[a-z]+(?:[A-Z][a-z]*)+\b"""
)
#: {what Spark says: what to do}
_FIXES = {
    "not a Parquet file": "It is cut off or damaged, or else it needs a --read-format.",
    "DATA_SOURCE_NOT_FOUND": "Give Spark that format's package: --conf spark.jars.packages=...",
    "UNABLE_TO_INFER_SCHEMA": (
        "Spark reads no file whose name starts with _ or a dot, and inner folders only with "
        "--read-option recursiveFileLookup=true."
    ),
    "OutOfMemory": "Give Spark more, such as with --conf spark.driver.memory=8g.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a command on demand, so that `doctor` runs where the runtime is broken."""
        if cmd_name not in _COMMANDS:
            return None
        try:
            module = importlib.import_module(f"{__package__}.{cmd_name}")
        except ImportError as error:
            raise click.ClickException(f"{error}. Run `sparkml-infer doctor`.") from error
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        remember_secrets(ctx, ctx.args)
        secrets = ctx.meta.setdefault(SECRETS, [])
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # It may quote what was typed.
            raise click.UsageError(scrubbed(error.format_message(), secrets), error.ctx) from None
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as failure:  # Spark's errors share no base class.
            if isinstance(failure, KeyboardInterrupt) or interrupted.is_set():
                click.echo("Interrupted.", err=True)
                raise SystemExit(INTERRUPTED_EXIT_CODE) from None
            if ctx.meta.get(VERBOSE):
                click.echo(scrubbed(traceback.format_exc(), secrets), err=True)
            command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
            flags = {option.opts[0] for option in command.params}
            raise _as_click_error(failure, flags, secrets) from None


@click.group(cls=_Commands)
@click.version_option(package_name="sparkml_infer")
def main() -> None:
    """Score files and tables through Spark, with boosters, Python models and neural networks."""


def _as_click_error(
    failure: Exception, flags: Container[str], secrets: list[str]
) -> click.ClickException:
    """Turn a failure into a message in which the command's `flags` stand in for Params."""

    def as_flag(match: re.Match[str]) -> str:
        if flag_for(match[0]) in flags:
            return flag_for(match[0])
        return match[0]

    ours: SparkMLInferError | None
    if isinstance(failure, SparkMLInferError):
        ours = failure
    else:
        ours = worker_error(failure)
    kind: type[click.ClickException]
    if isinstance(ours, ParamError):
        kind = click.UsageError
    else:
        kind = click.ClickException
    if ours is None:
        return kind(_of_another(failure, secrets))
    return kind(_QUOTED_OR_PARAM.sub(as_flag, scrubbed(str(ours), secrets)))


def _of_another(failure: Exception, secrets: list[str]) -> str:
    is_sparks = type(failure).__module__.startswith(("pyspark", "py4j"))
    text = scrubbed(shortened(failure) if is_sparks else repr(failure), secrets)
    cause = "\n".join(text.strip().splitlines()[:_MOST_LINES])[:_MOST_CHARACTERS]
    whole = "".join(map(str, [failure, getattr(failure, "getStackTrace", str)()]))
    fixes = [advice_on_files(whole), *(fix for sign, fix in _FIXES.items() if sign in whole)]
    return f"{cause}\n{' '.join([*filter(None, fixes), '--verbose shows the whole trace.'])}"
