"""Flags that several commands share."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import click

from sparkml_infer.redaction import secret_values

Decorator: TypeAlias = Callable[[Any], Any]

SECRETS = "sparkml_infer.secrets"
VERBOSE = "sparkml_infer.verbose"
verbose_option = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, _, value: ctx.meta.update({VERBOSE: value}),
    help="Show Spark's warnings, and the whole trace of an error.",
)

#: click exits with 1 for a failure, and with 2 for a mistake in the command.
DRIFT_EXIT_CODE = 3
INTERRUPTED_EXIT_CODE = 130


def flag_for(param: str) -> str:
    return "--" + re.sub(r"[A-Z]", r"-\g<0>", param).lower()


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def pairs_option(flag: str, name: str, text: str) -> Decorator:
    def as_dict(ctx: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
        if any("=" not in pair for pair in pairs):
            raise click.BadParameter("It takes KEY=VALUE.")
        remember_secrets(ctx, pairs)
        return dict(pair.split("=", 1) for pair in pairs)

    return click.option(
        flag, name, multiple=True, metavar="KEY=VALUE", callback=as_dict, help=f"{text} Repeatable."
    )


def remember_secrets(ctx: click.Context, words: Iterable[str]) -> None:
    """Note the credentials among KEY=VALUE words, so that no message shows them."""
    for word in words:
        key, _, value = word.partition("=")
        if not key.startswith("--"):
            ctx.meta.setdefault(SECRETS, []).extend(secret_values({key: value}))


def is_verbose() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(VERBOSE))


conf_option = pairs_option("--conf", "conf", "A setting of Spark.")
