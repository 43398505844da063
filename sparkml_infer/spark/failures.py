"""Finding the cause of a failed job. Spark hands the driver only its text."""

import re

from sparkml_infer import errors

_OUR_ERROR = re.compile(rf"^\s*{re.escape(errors.__name__)}\.(\w+): (.*)$", re.MULTILINE)


def worker_error(failure: BaseException) -> errors.SparkMLInferError | None:
    found = _OUR_ERROR.search(str(failure))
    if found is None:
        return None
    error: errors.SparkMLInferError = getattr(errors, found[1])(found[2])
    return error


def shortened(failure: BaseException) -> str:
    """Spark wraps the real cause in several layers, each with a trace."""
    if error := worker_error(failure):
        return str(error)
    text = str(failure)
    if raised := re.findall(r"^[\w.]+Error: (.*)$", text, re.MULTILINE):
        return str(raised[-1])
    if causes := re.findall(r"^Caused by: \S+ (.*)$", text, re.MULTILINE):
        # The layer just outside the last may quote it and add what was being done.
        return str(next(cause for cause in causes[-2:] if causes[-1] in cause))
    text = text.partition("JVM stacktrace")[0].strip()
    return "\n".join(line for line in text.splitlines() if not line.startswith("\t"))
