import subprocess
import sys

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
        OnnxTransformer OnnxClassifier OnnxRegressor OnnxEmbedder doctor
        load_model load_model_from_bytes LoadedModel Device Variable ARGUMENT_PREFIX OUTPUT_PREFIX
        variable_to_element_type variable_to_schema variable_to_array_schema
        DataBatch DataDesc BatchStream StagedLoader
        Speedometer Histogram StatsType encode_histograms decode_histograms ScoringReport
        SparkMLInferError ParamError ModelError SchemaError InvalidRowError DeviceError
        PersistenceError
    """
    assert sparkml_infer.__all__ == sorted(kept.split())
