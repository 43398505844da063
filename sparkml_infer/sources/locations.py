"""Finding the files at a path, a URI or a hub address."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath
from urllib.request import url2pathname

import pyarrow as pa
import pyarrow.fs

from sparkml_infer.errors import ModelError
from sparkml_infer.sources import hub, mlflow_models
from sparkml_infer.storage.files import Files, LocalFiles, S3Files
from sparkml_infer.storage.uris import Uri


def is_remote(location: str) -> bool:
    """Return whether it is a URI that Spark's file systems may be needed for."""
    uri = Uri.parse(location)
    if uri is None or uri.scheme in (*mlflow_models.SCHEMES, hub.SCHEME):
        return False
    return uri.scheme != "file" or uri.host not in (None, "", "localhost")


@contextlib.contextmanager
def open_location(location: str) -> Iterator[tuple[Files, PurePath, str]]:
    """Give the files that `location` is among, its path there, and its name without secrets.

    Downloads last until the exit.
    """
    uri = Uri.parse(location)
    if uri is not None and uri.scheme == hub.SCHEME:
        repository = hub.HubFiles(location)
        yield repository, repository.path, repository.origin
        return
    if uri is None or not is_remote(location):
        # Spark takes a file: URI literally, while Path.as_uri() escapes it.
        if uri:
            spellings = [uri.path, url2pathname(uri.path)]
        else:
            spellings = [location]
        paths = [Path(spelling).expanduser() for spelling in spellings]
        try:
            yield LocalFiles(), next(filter(Path.exists, paths), paths[0]), str(uri or location)
        except OSError as error:
            raise ModelError(f"Cannot read the model {uri or location}: {error}") from None
        return

    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield _remote_files(uri, Path(scratch)), PurePosixPath(uri.path or "/"), str(uri)
        except (OSError, pa.ArrowException) as error:
            # From None, since the first error may quote a secret.
            reason = uri.scrub(str(error))
            raise ModelError(f"Cannot read the model {uri}: {reason}") from None


def _remote_files(uri: Uri, scratch: Path) -> Files:
    # A local model is loaded without Spark.
    from sparkml_infer.sessions import running_session
    from sparkml_infer.storage.connectors import ConnectorFiles, spark_path

    spark = running_session()
    if spark is not None and spark_path(spark, uri.with_secrets(uri.path or "/")).has_connector():
        return ConnectorFiles(spark, uri, scratch)
    if uri.scheme in ("s3", "s3a"):  # PySpark from pip has no S3 connector.
        return S3Files(uri, scratch)
    problem = "Add its connector to Spark"
    if spark is None:
        problem = "Start a SparkSession first"
    raise ModelError(
        f"Cannot read the model {uri}: {uri.scheme}: is read through Spark. {problem}, or "
        "download the model."
    )
