"""Finding our own error in a failed job. Spark hands the driver only its text."""

import re

from sparkml_infer import errors

_OUR_ERROR = re.compile(rf"^\s*{re.escape(errors.__name__)}\.(\w+): (.*)$", re.MULTILINE)


def worker_error(failure: Exception) -> errors.SparkMLInferError | None:
    found = _OUR_ERROR.search(str(failure))
    if found is None:
        return None
    error: errors.SparkMLInferError = getattr(errors, found[1])(found[2])
    return error
