"""Refusing an output that would replace or pollute what the job reads."""

import os
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparkml_infer.datasets.places import TABLE, Place
from sparkml_infer.datasets.tables import table_location
from sparkml_infer.errors import ParamError
from sparkml_infer.sources.uris import Uri
from sparkml_infer.spark.storage import spark_path


def check_apart(
    spark: SparkSession, source: Place, output: Place, checkpoint: str | None, files: Iterable[str]
) -> None:
    """`files` are those that the input is known to read, which a view's name does not show."""
    own, target = (_uri(spark, place) for place in (source, output))
    read = [*filter(None, [own]), *map(unquote, files)]
    is_same_table = output.format == TABLE and output.location.lower() == source.location.lower()
    if is_same_table or _overlaps(target, read):
        raise ParamError(f"The output {output} overlaps the input {source}. Choose another.")
    if checkpoint and _overlaps(
        spark_path(spark, checkpoint).qualified(), [*read, *filter(None, [target])]
    ):
        raise ParamError("The checkpoint overlaps the input or the output. Choose another.")


def check_spares_model(spark: SparkSession, output: Place, model: str) -> None:
    is_local = Uri.parse(model) is None
    if is_local and _overlaps(
        _uri(spark, output), [f"file:{Path(model).expanduser().resolve()}"], inside=False
    ):
        raise ParamError(f"The output {output} holds the model. Choose another.")


def _uri(spark: SparkSession, place: Place) -> str | None:
    if place.format == TABLE:
        return table_location(spark, place.location)
    return spark_path(spark, place.location).qualified()


def _overlaps(written: str | None, patterns: Iterable[str], *, inside: bool = True) -> bool:
    """Whether `written` holds what a pattern matches, or lies `inside` that."""
    if written is None:
        return False
    own = _parts(written)
    return any(
        (inside or len(own) <= len(other))
        and all(a == b or fnmatchcase(a, b) for a, b in zip(own, other, strict=False))
        for other in map(_parts, patterns)
    )


def _parts(location: str) -> list[str]:
    """In lower case, since some file systems ignore it."""
    uri = Uri.parse(location.replace("?", "*"))
    path = uri.path if uri else location
    if uri and uri.scheme == "file":
        path = os.path.realpath(path)
    host = (uri and uri.host) or ""
    return [host.lower(), *posixpath.normpath(path or "/").lower().rstrip("/").split("/")]
