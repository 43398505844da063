"""Turning a failure into a few lines and an exit code."""

import re
from collections.abc import Container

import click

from sparkml_infer.cli.options import flag_for
from sparkml_infer.errors import ParamError, SparkMLInferError
from sparkml_infer.spark.failures import shortened, worker_error

#: click exits with 1 for a failure, and with 2 for a mistake in the command.
DRIFT_EXIT_CODE, INTERRUPTED_EXIT_CODE = 3, 130

_MOST_LINES, _MOST_CHARACTERS = 4, 800
_QUOTED_OR_PARAM = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w=/.-])(?<!option )[a-z]+(?:[A-Z][a-z]*)+\b"""
)
#: {what Spark says: what to do}
_FIXES = {
    "not a Parquet file": "If it is in another format, give --read-format.",
    "No space left on device": "A disk is full. Free space for the output, any checkpoint and "
    "Spark's temporary folder, and run the command again.",
    "Read-only file system": "The file system is read-only. Choose another place.",
    "Permission denied": "This user may not write or read there. Check the folder's permissions.",
    **dict.fromkeys(
        ("Mkdirs failed", "mkdir of", "Parent path is not a directory"),
        "A folder cannot be made there: the place is read-only or full, this user may not write to "
        "it, or a file stands in the way.",
    ),
    "DATA_SOURCE_NOT_FOUND": "Give Spark that format's package: --conf spark.jars.packages=...",
    "UNABLE_TO_INFER_SCHEMA": (
        "Spark reads no file whose name starts with _ or a dot, and inner folders only with "
        "--read-option recursiveFileLookup=true."
    ),
    "OutOfMemory": "Give Spark more, such as with --conf spark.driver.memory=8g.",
}


def explained(failure: Exception, flags: Container[str]) -> click.ClickException:
    """`flags` are those of the command, which stand in for the Params that a message names."""

    def as_flag(found: re.Match[str]) -> str:
        return flag_for(found[0]) if flag_for(found[0]) in flags else found[0]

    ours = failure if isinstance(failure, SparkMLInferError) else worker_error(failure)
    kind = click.UsageError if isinstance(ours, ParamError) else click.ClickException
    return kind(_QUOTED_OR_PARAM.sub(as_flag, str(ours)) if ours else _of_another(failure))


def _of_another(failure: Exception) -> str:
    is_sparks = type(failure).__module__.startswith(("pyspark", "py4j"))
    text = shortened(failure) if is_sparks else repr(failure)
    cause = "\n".join(text.strip().splitlines()[:_MOST_LINES])[:_MOST_CHARACTERS]
    whole = "".join(map(str, [failure, getattr(failure, "getStackTrace", str)()]))
    fixes = dict.fromkeys(fix for sign, fix in _FIXES.items() if sign in whole)
    return f"{cause}\n{' '.join([*fixes, '--verbose shows the whole trace.'])}"
