import importlib
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import sparkml_infer


def test_every_public_name_resolves():
    missing = [name for name in sparkml_infer.__all__ if getattr(sparkml_infer, name) is None]
    assert missing == []
    assert not hasattr(sparkml_infer, "no_such_name")


def test_loading_a_model_imports_no_spark():
    code = "import sys; from sparkml_infer import load_model; print('pyspark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_public_names_are_those_that_are_meant_to_stay():
    kept = """
        OnnxTransformer OnnxClassifier OnnxRegressor OnnxEmbedder Verification doctor
        load_model load_model_from_bytes LoadedModel Device Variable ARGUMENT_PREFIX OUTPUT_PREFIX
        variable_to_element_type variable_to_schema variable_to_array_schema
        DataBatch DataDesc BatchStream StagedLoader
        Speedometer Histogram StatsType encode_histograms decode_histograms ScoringReport
        SparkMLInferError ParamError ModelError SchemaError InvalidRowError DeviceError
        PersistenceError DataError ScoringSummary OnnxEntityExtractor OnnxObjectDetector
    """
    assert sparkml_infer.__all__ == sorted(kept.split())


def test_version_is_that_of_the_installed_package():
    assert sparkml_infer.__version__ == metadata.version("sparkml_infer")


def test_documented_paths_stay():
    (script,) = metadata.entry_points(group="console_scripts", name="sparkml-infer")
    assert script.load() is importlib.import_module("sparkml_infer.cli.main").main
    speed_lines = importlib.import_module(sparkml_infer.Speedometer.__module__).logger
    assert speed_lines.name == "sparkml_infer.monitoring.speedometer"


def test_private_api_of_pyspark_is_used_in_one_place():
    private = re.compile(
        r"\._(jvm|jsc|jsparkSession|dummy|setDefault|paramMap|defaultParamMap|resolveParam"
        r"|resetUid)\b(?<!self\._jvm)|from pyspark\.(sql\.pandas|\w+\.connect)"
    )
    files = Path(sparkml_infer.__file__).parent.rglob("*.py")
    using = [file.name for file in files if private.search(file.read_text("utf-8"))]
    assert using == ["pyspark_internals.py"]


def test_editors_complete_the_public_names():
    assert set(sparkml_infer.__all__) <= set(dir(sparkml_infer))
