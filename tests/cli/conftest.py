import shlex

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkml_infer.cli.main import main
from tests.support import models
from tests.support.sessions import restoring_settings


class Folder:
    """A job's files. In flags, `@` stands for this folder."""

    def __init__(self, path):
        self.path = path
        self.model(models.difference())

    def __truediv__(self, name):
        return self.path / name

    def model(self, proto):
        onnx.save(proto, self / "model.onnx")

    def write(self, name, content):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), self / name)
        else:
            (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def arguments(self, flags, command="score"):
        words = [word.replace("@", f"{self.path}/") for word in shlex.split(flags)]
        return [command, "--model", str(self / "model.onnx"), "--device", "cpu", *words]

    def run(self, flags, command="score"):
        return CliRunner().invoke(main, self.arguments(flags, command))

    def score(self, flags, output="out"):
        """The rows that it wrote as Parquet, or its summary for another format."""
        result = self.run(f"{flags} --output @{output}")
        assert result.exit_code == 0, result.output
        return result.output if "." in output else self.rows(output)

    def refusal(self, flags, code=1):
        """The message, once it is seen to be short and to have changed nothing."""
        before = self.files()
        result = self.run(flags if "--output " in flags else f"{flags} --output @out")
        assert result.exit_code == code, result.output
        assert len(result.output) < 1200
        assert "\tat " not in result.output
        assert self.files() == before
        return " ".join(result.output.split())

    def rows(self, name="out"):
        return pq.read_table(self / name).to_pylist()

    def text(self, name):
        return "".join(part.read_bytes().decode() for part in sorted((self / name).glob("part-*")))

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def job(spark, folder, monkeypatch):
    """Runs commands in the tests' session, as under spark-submit."""
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    with restoring_settings(spark):
        yield folder
