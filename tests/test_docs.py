"""The manual's examples run as written, and its tables agree with the code."""

import ast
import json
import platform
import re
from pathlib import Path

import onnx
import pytest

import sparkml_infer
from sparkml_infer import OnnxTransformer
from sparkml_infer.cli.common import flag_for
from sparkml_infer.cli.flags import TASKS
from sparkml_infer.cli.score import score
from sparkml_infer.stages.shared_params import LIMITS
from tests.support import models, pictures, texts
from tests.support.manual import NIGHTLY_GUIDE, ROOT, examples, follow_guide, read, run_command
from tests.support.sessions import restoring_settings

#: A reader follows these from an empty folder, so their examples are given no files or variables.
GUIDES = ["README.md", *sorted(f"docs/guides/{p.name}" for p in ROOT.glob("docs/guides/*.md"))]
GUIDES.remove(NIGHTLY_GUIDE)
PAGES = sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))
ROW = {"id": 1, "age": 30.0, "income": 2.0, "rooms": 3.0, "area": 80.0, "text": "a b", "query": "c"}
PRICE = models.row_sum(shape="[N,2]")


def with_marks(pages):
    for page in filter(lambda page: any(examples(page)), pages):
        marks = [pytest.mark.hub] * any("hf://" in example for _, example in examples(page))
        marks += [pytest.mark.torch] * ("'.[export]'" in read(page) or "from torch" in read(page))
        yield pytest.param(page, marks=marks)


@pytest.fixture
def empty_folder(spark, tmp_path, monkeypatch):
    """The working folder of Python, and of the JVM, which started in another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    files = spark._jvm.org.apache.hadoop.fs.FileSystem.get(spark._jsc.hadoopConfiguration())
    before = files.getWorkingDirectory()
    files.setWorkingDirectory(spark._jvm.org.apache.hadoop.fs.Path(str(tmp_path)))
    with restoring_settings(spark):
        yield
    files.setWorkingDirectory(before)


@pytest.fixture
def workspace(spark, empty_folder, tmp_path):
    """The files and variables that the manual's examples name, with tiny models."""
    (tmp_path / "sparkml_infer").symlink_to(ROOT / "sparkml_infer")
    churn = models.model("(float[N] age, float[N] income) => (float[N] y)", "y = Sub(age, income)")
    for name, model in {"churn": churn, "price": PRICE, "net": models.scale()}.items():
        onnx.save(model, f"{name}.onnx")
    texts.save(tmp_path / "exported/sst2", texts.masked_sum())
    texts.save(tmp_path / "exported/cross-encoder", texts.masked_sum())
    pooled = "y = ReduceMean<axes=[2,3], keepdims=0>(x)"
    resnet = models.model("(float[N,3,8,8] x) => (float[N,3] y)", pooled)
    texts.save(tmp_path / "exported/resnet", resnet, {"preprocessor_config.json": {"size": 8}})
    Path("photos").mkdir()
    Path("photos/a.png").write_bytes(pictures.encoded(pictures.noise(9, 9)))
    for name in ("customers.csv", "houses.csv"):
        Path(name).write_text(f"{','.join(ROW)}\n{','.join(map(str, ROW.values()))}\n")
    Path("reviews.jsonl").write_text(json.dumps(ROW))
    frame = spark.createDataFrame([ROW | {"features": [1.0, 2.0]}])
    for name in ("events", "march", "april"):
        frame.write.parquet(str(tmp_path / name))
    return {"spark": spark, "df": frame, "root": tmp_path.as_uri()}


def register_price(monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    signature = mlflow.models.infer_signature({"rooms": 3.0, "area": 80.0})
    mlflow.onnx.save_model(PRICE, "price", signature=signature, pip_requirements=[])
    client = mlflow.MlflowClient()
    client.create_registered_model("price")
    client.create_model_version("price", str(Path.cwd() / "price"))
    client.set_registered_model_alias("price", "champion", "1")


@pytest.mark.parametrize("page", list(with_marks(GUIDES)))
def test_guides_run_and_print_what_they_show(empty_folder, page, capsys):
    if "'.[export]'" in read(page):
        pytest.importorskip("torch")
    follow_guide(page, capsys)


@pytest.mark.parametrize("page", list(with_marks(PAGES)))
def test_examples_run(workspace, page, monkeypatch):
    for language, example in examples(page):
        if "models:/" in example:
            register_price(monkeypatch)
        if language == "sh":
            run_command(example)
        elif language == "yaml":
            Path(example.split()[1]).write_text(example)
        elif language == "python":
            # Without an action, a line that only transforms would score nothing.
            exec(
                re.sub(r"(?m)^Onnx.*\.transform\(\w+\)$", r"assert \g<0>.collect()", example),
                workspace,
            )


@pytest.mark.only_on("local")
def test_the_manuals_search_finds_the_row_that_crashes(spark):
    names = {}
    exec(next(code for _, code in examples("docs/errors.md") if "crashing" in code), names)
    model = models.model("(int64[N] a, int64[N] b) => (int64[N] y)", "y = Div(a, b)")
    stage = OnnxTransformer(model=model, device="cpu", errorCol="why")
    rows = spark.createDataFrame(
        [(0, 4, 2), (1, -(2**63), -1), (2, 6, 3)], "id int, a long, b long"
    )
    if platform.machine() != "x86_64":
        pytest.skip("Other processors do not trap on this division.")
    assert names["first_crashing_id"](stage, rows.coalesce(1)) == 1


@pytest.mark.parametrize("kind", TASKS.values())
def test_manual_has_exactly_the_params_and_their_defaults(kind):
    documented = {}
    for section in read("docs/stages.md").split("\n## "):
        if section.startswith(("Params of every stage", f"{kind.__name__}\n")):
            for names, defaults in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", section):
                values = [
                    ast.literal_eval(v) for v in re.findall(r'`(".*?"|True|False)`', defaults)
                ]
                values += map(float, re.findall(r"^ ([\d.]+) $", defaults))
                listed = re.findall(r"`(\w+)`", names)
                documented |= zip(
                    listed, [None] * (len(listed) - len(values)) + values, strict=True
                )
    stage = kind()
    assert documented == {p.name: stage._defaultParamMap.get(p) for p in stage.params}


def test_manual_has_every_flag_and_limit():
    params = {flag_for(param.name) for kind in TASKS.values() for param in kind().params}
    flags = {option.opts[0] for option in score.params} - params
    assert flags <= set(re.findall(r"`(--[\w-]+)`", read("docs/command-line.md")))
    stated = re.findall(r"\| `(\w+)` \| (\d+) (GiB|MiB|million)", read("docs/limits.md"))
    assert {
        key: int(count) * {"GiB": 2**30, "MiB": 2**20, "million": 10**6}[unit]
        for key, count, unit in stated
    } == {limit.key: limit.default for limit in LIMITS}


def test_quoted_messages_are_the_codes():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("sparkml_infer/**/*.py"))
    joined = re.sub(r'"\n\s*f?"', "", source)
    quoted = re.findall(
        r"(?m)^\| `(.*? .*?)` \|", read("docs/errors.md").partition("## Messages")[2]
    )
    assert len(quoted) > 10
    assert [message for message in quoted if message not in joined] == []


def test_api_reference_has_every_public_name():
    assert set(sparkml_infer.__all__) <= set(re.findall(r"\w+", read("docs/api.rst")))
