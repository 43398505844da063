"""--config: a file that holds any of a command's other flags."""

import json
import re
from pathlib import Path
from typing import Any

import click

from sparkml_infer.cli import values


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        read = json.loads if path.suffix.lower() == ".json" else values.document
        content = read(path.read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise click.BadParameter(f"{path} must map the names of flags to their values.")
    options = {_spelling(each.opts[0]): each for each in ctx.command.params if each.expose_value}
    ctx.default_map = {}
    for key, entry in content.items():
        option = options.get(_spelling(str(key)))
        if option is None or option.name in ctx.default_map:
            raise click.BadParameter(f"{path} has {key!r}, which is no flag or is given twice.")
        if entry is not None:
            ctx.default_map[str(option.name)] = _as_repeated(entry) if option.multiple else entry


def _spelling(name: str) -> str:
    """Equal for inputCols, input-cols and input_cols."""
    return re.sub(r"[-_]", "", name.lower())


def _as_repeated(entry: Any) -> list[Any]:
    if isinstance(entry, dict):
        return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in entry.items()]
    return entry if isinstance(entry, list) else [entry]


config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="A YAML or JSON file of any other flags. Those on the command line win.",
)
