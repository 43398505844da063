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
    """A YAML loader that reads scalars as JSON does.

    YAML's own rules would read the class `no` as false, and 00501 as an octal number.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "": [("tag:yaml.org,2002:null", re.compile(""))],
        None: [("!json", _SCALAR)],
    }


_Loader.add_constructor("!json", lambda _, node: scalar(str(node.value)))


def scalar(text: str) -> Any:
    if _SCALAR.match(text):
        return json.loads(_AS_JSON.get(text, text))
    return text


def document(text: str | bytes) -> Any:
    """Parse JSON or YAML, or raise a ValueError with the place of a mistake."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        mark = error.problem_mark
        where = ""
        if mark:
            where = f" in line {mark.line + 1}, column {mark.column + 1}"
        raise ValueError(f"{error.problem}{where}") from None
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def parse_flag(flag: str, read: Callable[[str], Any], flag_value: Any) -> Any:
    """Read a flag's value. A list or a dict from a config file is taken as it is."""
    try:
        if isinstance(flag_value, str):
            return read(flag_value)
        return flag_value
    except ValueError as error:
        raise click.UsageError(f"{flag} is not JSON or YAML: {error}") from None


def value(text: str) -> Any:
    if text.startswith(("{", "[", '"')):
        return document(text)
    return scalar(text)


def names(text: str) -> Any:
    """Parse `a,b`, or a JSON list for names that hold a comma."""
    if text.startswith("["):
        return document(text)
    if not text:
        return []
    return [name.strip() for name in text.split(",")]


def labels(text: str) -> Any:
    label_texts = names(text)
    if text.startswith("["):
        return label_texts
    typed = list(map(scalar, label_texts))
    if len(set(map(type, typed))) == 1 and None not in typed:
        return typed
    return label_texts


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        read: Callable[[bytes], Any]
        if path.suffix.lower() == ".json":
            read = json.loads
        else:
            read = document
        content = read(path.read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise click.BadParameter(f"{path} must map the names of flags to their values.")
    options = {
        _spelling(param.opts[0]): param for param in ctx.command.params if param.expose_value
    }
    ctx.default_map = {}
    for key, entry in content.items():
        option = options.get(_spelling(str(key)))
        if option is None or option.name in ctx.default_map:
            raise click.BadParameter(f"{path} has {key!r}, which is no flag or is given twice.")
        if entry is not None:
            if option.multiple:
                ctx.default_map[str(option.name)] = _as_repeated(entry)
            else:
                ctx.default_map[str(option.name)] = entry


def _spelling(name: str) -> str:
    """Normalise a name, so that inputCols, input-cols and input_cols are equal."""
    return re.sub(r"[-_]", "", name.lower())


def _as_repeated(entry: Any) -> list[Any]:
    if isinstance(entry, dict):
        return [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in entry.items()
        ]
    if isinstance(entry, list):
        return entry
    return [entry]


config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="A YAML or JSON file of any other flags. Those on the command line win.",
)
