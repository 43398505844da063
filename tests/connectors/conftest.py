import contextlib
import os
import socket
import subprocess
import time
import urllib.request
import uuid

import pytest
from pyarrow import fs

from tests.cli.conftest import folder, job  # noqa: F401
from tests.support.sessions import listens

KEY, SECRET = "dummy-key", "dummy-secret"


@contextlib.contextmanager
def mock_of_s3():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["MOTO_SERVER"], "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not listens(port):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="session", autouse=True)
def endpoints():
    """Two stores. Spark's workers find only the first, through the environment that they get."""
    if "MOTO_SERVER" not in os.environ:  # The tests of tables alone need none.
        yield {}
        return
    with mock_of_s3() as shared, mock_of_s3() as only_sparks:
        os.environ.update(
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_ENDPOINT_URL=shared,
        )
        yield {"shared": shared, "only Spark's": only_sparks}


class Bucket:
    """A new bucket, for which Spark's S3A connector has its settings."""

    def __init__(self, spark, endpoint):
        self.name = uuid.uuid4().hex
        self.uri = f"s3a://{self.name}"
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{self.name}", method="PUT"))
        self._files = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint
        )
        settings = {
            "endpoint": endpoint,
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "access.key": KEY,
            "secret.key": SECRET,
            # The default chain of providers ends at the machine's metadata address.
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        }
        for key, value in settings.items():
            spark.conf.set(f"fs.s3a.bucket.{self.name}.{key}", value)

    def put(self, key, content):
        with self._files.open_output_stream(f"{self.name}/{key}", compression=None) as file:
            file.write(content)

    def objects(self):
        listed = self._files.get_file_info(fs.FileSelector(self.name, recursive=True))
        return {
            info.path.partition("/")[2]: self._files.open_input_file(info.path).read()
            for info in listed
            if info.is_file
        }


@pytest.fixture
def bucket(request, spark, endpoints):
    return Bucket(spark, endpoints[getattr(request, "param", "shared")])
