"""`pyspark-client` in place of PySpark, installed by the manual's line, against a real server."""

import os
import re
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pyspark
import pytest

pytestmark = pytest.mark.only_on("connect")

ROOT = Path(__file__).parents[2]
PINS = ROOT / "constraints/python{}.{}/dev.txt".format(*sys.version_info)

SCORING = """if True:
    import sys
    from pyspark.sql import SparkSession
    from pyspark.util import is_remote_only
    from sparkml_infer import OnnxClassifier
    from sparkml_infer.cli.demo import DEMO_FILES

    assert is_remote_only()
    spark, digits = SparkSession.builder.getOrCreate(), str(DEMO_FILES / "digits.parquet")
    stage = OnnxClassifier(model=DEMO_FILES / "digits.onnx", inputCol="pixels")
    stage.save(sys.argv[1] + "/stage")
    stage.register(spark, "classify")
    stage.scoreParquet(spark, digits, sys.argv[1] + "/scored")
    scored = OnnxClassifier.load(sys.argv[1] + "/stage").transform(spark.read.parquet(digits))
    called = scored.withColumn("called", stage.udf()("pixels").prediction)
    right = "digit = prediction and digit = called and digit = classify(pixels).prediction"
    written = spark.read.parquet(sys.argv[1] + "/scored")
    print(called.where(right).count(), written.where("digit = prediction").count(), scored.count())
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    venv.create(folder, symlinks=True, with_pip=True)
    pins = f"pyspark-client=={pyspark.__version__}\n{PINS.read_text() if PINS.exists() else ''}"
    (folder / "pins.txt").write_text(pins)
    environment = os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": (folder / "pins.txt").as_uri(),
        "PIP_NO_COMPILE": "0",  # Through a variable, pip reads this flag the other way round.
    }
    manual = (ROOT / "docs/installation.md").read_text("utf-8")
    (line,) = re.findall(r"(?m)^pip install pyspark-client .*", manual)
    subprocess.run(["bash", "-c", line], cwd=ROOT, env=environment, check=True)
    return folder


def run(client, program, *arguments, **environment):
    command = [client / "bin" / program, *arguments]
    environment = {name: value for name, value in (os.environ | environment).items() if value}
    return subprocess.run(command, cwd=client, env=environment, capture_output=True, text=True)


def test_every_route_scores(spark, client, tmp_path):
    (tmp_path / "job.py").write_text(SCORING)  # pyspark-client does not start under `python -c`.
    finished = run(client, "python", tmp_path / "job.py", tmp_path)
    assert finished.returncode == 0, finished.stderr[-3000:]
    called, written, rows = map(int, finished.stdout.split())
    assert called == written > 0.9 * rows


def test_doctor_asks_for_a_server_and_notices_pyspark_beside_the_client(spark, client):
    alone = run(client, "sparkml-infer", "doctor", SPARK_REMOTE="", SPARK_CONNECT_MODE_ENABLED="")
    assert "pyspark-client can only connect to a server" in alone.stdout
    connected = run(client, "sparkml-infer", "doctor")
    assert (connected.returncode, "overwrite" in connected.stdout) == (0, False), connected.stdout

    record = Path(metadata.distribution("pyspark")._path)
    (site,) = client.glob("lib/python*/site-packages")
    (site / record.name).symlink_to(record)
    assert "uninstall -y pyspark pyspark-client" in run(client, "sparkml-infer", "doctor").stdout
