"""Reading the values of flags and of the --config file: JSON, or YAML with JSON's scalars."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import click
import yaml

_SCALAR = re.compile(
    r"(?:true|false|null|NaN|nan|\.nan|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?)\Z"
    r"|(?:True|False)\Z"
)
_AS_JSON = {"nan": "NaN", ".nan": "NaN", "True": "true", "False": "false"}


class _Loader(yaml.SafeLoader):
    """YAML's own rules would read the class `no` as false, and 00501 as an octal number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "": [("tag:yaml.org,2002:null", re.compile(""))],
        None: [("!json", _SCALAR)],
    }


_Loader.add_constructor("!json", lambda _, node: scalar(str(node.value)))


def scalar(text: str) -> Any:
    return json.loads(_AS_JSON.get(text, text)) if _SCALAR.match(text) else text


def document(text: str | bytes) -> Any:
    """Raises a ValueError with the place of a mistake."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        mark = error.problem_mark
        where = f" in line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ValueError(f"{error.problem}{where}") from None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def of_flag(flag: str, read: Callable[[str], Any], given: Any) -> Any:
    """A config file may give a list or a dict, which needs no reading."""
    try:
        return read(given) if isinstance(given, str) else given
    except ValueError as error:
        raise click.UsageError(f"{flag} is not JSON or YAML: {error}") from None


def value(text: str) -> Any:
    return document(text) if text.startswith(("{", "[", '"')) else scalar(text)


def names(text: str) -> Any:
    """`a,b`, or a JSON list for names that hold a comma."""
    if text.startswith("["):
        return document(text)
    return [name.strip() for name in text.split(",")] if text else []


def labels(text: str) -> Any:
    listed = names(text)
    if text.startswith("["):
        return listed
    typed = list(map(scalar, listed))
    return typed if len(set(map(type, typed))) == 1 and None not in typed else listed


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        read = json.loads if path.suffix.lower() == ".json" else document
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
