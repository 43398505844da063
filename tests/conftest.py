import os
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from sparkml_infer import OnnxTransformer
from sparkml_infer.engines import nvidia
from sparkml_infer.spark.transport_choice import HAS_ARROW_UDF
from tests.support.sessions import KINDS, QUICK_JVM
from tests.support.tables import score_with_spark, score_without_spark

os.environ.update(
    PYSPARK_PYTHON=sys.executable,
    SPARK_LOCAL_IP="127.0.0.1",
    # For every driver, also those that commands and notebooks start.
    SPARK_SUBMIT_OPTS=QUICK_JVM,
    # The other core runs other tests.
    OMP_NUM_THREADS="1",
    KERAS_BACKEND="torch",
    DO_NOT_TRACK="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
)

# Exports are made anew in each run. The processes of one run share them.
EXPORTS = tempfile.TemporaryDirectory(prefix="exports-")
os.environ.setdefault("HF_ASSETS_CACHE", EXPORTS.name)

TESTS = Path(__file__).parent
#: {suite: its files}. A single test joins one by the mark of that name. All others are "core".
SUITES = {
    "torch": ("exporters/test_pytorch", "neural/", "pretrained/", "sources/test_exporting"),
    "launcher": ("deployment/test_conf", "deployment/test_notebooks"),
    "sweep": ("exporters/test_sweep", "python_models/test_sweep"),
}

#: {kind of session: the files whose tests depend on what differs there}
DIFFERING = {
    "cluster": ("deployment/", "diagnosis/", "spark/parquet/test_calls"),
    "gpu-cluster": ("deployment/test_gpu_assignment", "diagnosis/"),
    "connect": (
        *("deployment/", "diagnosis/", "monitoring/test_profile_jobs", "python_models/test_routes"),
        *("sources/test_locations", "spark/parquet/test_calls", "spark/parquet/test_overwriting"),
        *("scoring/test_keyed", "spark/test_plain_tables", "stages/test_persistence"),
    ),
}

needs_arrow_udf = pytest.mark.skipif(not HAS_ARROW_UDF, reason="needs Spark 4.1")
TRANSPORTS = [
    pytest.param("pandas", marks=pytest.mark.spark),
    pytest.param("arrow", marks=[pytest.mark.spark, needs_arrow_udf]),
    pytest.param("map", marks=pytest.mark.spark),
]


def pytest_addoption(parser):
    parser.addoption(
        "--spark", choices=KINDS, default="local", help="The kind of Spark to test on."
    )
    parser.addoption(
        "--differing", action="store_true", help="Run only what differs on that kind of Spark."
    )
    parser.addoption("--suite", choices=["all", "core", *SUITES], default="all")
    parser.addoption(
        "--require-packages", action="store_true", help="Fail a test that lacks a package."
    )


def _suite_of_file(path):
    name = path.relative_to(TESTS).as_posix()
    return next((suite for suite, files in SUITES.items() if name.startswith(files)), None)


def _suite_of(item):
    marked = (suite for suite in SUITES if item.get_closest_marker(suite))
    return _suite_of_file(item.path) or next(marked, "core")


def pytest_ignore_collect(collection_path, config):
    """Leave out the files of other suites, which may import what this environment lacks."""
    if config.option.suite != "all" and collection_path.is_relative_to(TESTS):
        return _suite_of_file(collection_path) not in (None, config.option.suite) or None
    return None


def _failed_if_package_is_missing(report, config):
    if config.option.require_packages and report.skipped:
        reason = str(report.longrepr[-1])
        if "could not import" in reason:
            report.outcome = "failed"
            report.longrepr = reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_package_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_package_is_missing((yield), item.config)


def _repeats_a_transport(item):
    """Over Connect, the tests of deployment cover each transport, and the others the default."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    is_other = any(params.get(name) in ("pandas", "map") for name in ("score", "transport"))
    return is_other and item.path.parent.name != "deployment"


def _differs(item, kind):
    """Whether the local session leaves the test out, or its file is listed for this kind."""
    if not item.get_closest_marker("spark"):
        return False
    is_not_local = any("local" not in mark.args for mark in item.iter_markers("only_on"))
    return is_not_local or item.path.relative_to(TESTS).as_posix().startswith(DIFFERING[kind])


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)
    unwanted = {"slow"} if nvidia.gpu_count() else {"slow", "gpu"}
    unwanted = {mark for mark in unwanted if mark not in config.getoption("markexpr")}
    dropped = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    for item in items:
        if any(config.option.spark not in mark.args for mark in item.iter_markers("only_on")):
            dropped.add(item)
        if config.option.suite not in ("all", _suite_of(item)):
            dropped.add(item)
        if config.option.differing and not _differs(item, config.option.spark):
            dropped.add(item)
        if config.option.spark == "connect" and _repeats_a_transport(item):
            dropped.add(item)
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(3600))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    with KINDS[request.config.option.spark](tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["scorer", *TRANSPORTS])
def score(request, device):
    """Scores {column: (type, values)} with the scorer alone, and through each transport."""

    def run(model, columns, kind=OnnxTransformer, **params):
        stage = kind(model=model, device=device, **params)
        if request.param == "scorer":
            return score_without_spark(stage, columns)
        spark = request.getfixturevalue("spark")
        return score_with_spark(spark, stage.setTransport(request.param), columns)

    return run


@pytest.fixture
def score_alone():
    """The same for what no transport can change."""
    return lambda model, columns, kind=OnnxTransformer, **params: score_without_spark(
        kind(model=model, **{"device": "cpu", **params}), columns
    )


@pytest.fixture
def mounted(spark, tmp_path):
    """A local folder, and its URI on a file system that only Spark's connectors read."""
    name = uuid.uuid4().hex
    spark.conf.set(f"fs.viewfs.mounttable.{name}.link./mount", tmp_path.as_uri())
    return tmp_path, f"viewfs://{name}/mount"


@pytest.fixture(scope="session")
def s3_server():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3_client(s3_server):
    return pytest.importorskip("boto3").client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://{s3_server}",
        aws_access_key_id="dummy-key",
        aws_secret_access_key="dummy-secret",
    )


@pytest.fixture
def s3_folder(s3_server, s3_client):
    """A URI in a new bucket. It holds all that a worker needs to find the server."""
    bucket = uuid.uuid4().hex
    s3_client.create_bucket(Bucket=bucket)
    query = f"endpoint_override={s3_server}&scheme=http&region=us-east-1"
    return f"s3://dummy-key:dummy-secret@{bucket}/folder?{query}"
