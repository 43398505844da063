"""Those of pixels and of tokenised text are tested beside images and text."""

import subprocess
import sys

import pytest
from pyspark.ml.linalg import Vectors

from sparkml_infer import InvalidRowError, ModelError, OnnxTransformer, SchemaError
from tests.support import models
from tests.support.tables import FLOAT, STRING, VECTOR, array


def test_model_size_counts_external_weights(tmp_path):
    path = models.save_with_external_weights(tmp_path / "model", 2.0)
    size = sum(file.stat().st_size for file in path.parent.iterdir())
    with pytest.raises(ModelError, match=rf"past limits\['modelBytes'\] of {size - 1}"):
        OnnxTransformer(model=path, limits={"modelBytes": size - 1})
    stage = OnnxTransformer(model=path, limits={"modelBytes": 1000})
    with pytest.raises(ModelError, match="modelBytes"):
        stage.setLimits({"modelBytes": 10}).describe()
    with pytest.raises(ModelError, match="modelBytes"):
        stage.setModel(models.identity())


def test_row_past_the_limit_fails_alone(score):
    rows = [Vectors.dense(1, 2, 3), Vectors.sparse(4, {0: 1})]
    params = {"limits": {"rowElements": 3}, "errorCol": "why"}
    results = score(models.row_sum(shape="[N,?]"), {"x": (VECTOR, rows)}, **params)
    assert results["y"] == [6, None]
    assert (
        results["why"][1] == "Column 'x' gives 4 values, which is past limits['rowElements'] of 3."
    )


def test_declared_row_past_the_limit_is_refused_before_any_run(score_alone):
    with pytest.raises(SchemaError, match=r"10,000,000,000 values.*of 100,000,000"):
        score_alone(models.identity(shape="[N,100000,100000]"), {"x": (array(FLOAT), [[1.0]])})


def test_text_for_a_string_input(score_alone):
    columns = {"x": (array(STRING), [["äöü"], ["a", "abcd"], None])}
    params = {"model": models.identity("string", "[N,?]"), "limits": {"textCharacters": 3}}
    assert score_alone(columns=columns, handleInvalid="keep", **params)["y"] == [
        ["äöü"],
        None,
        None,
    ]
    with pytest.raises(InvalidRowError, match=r"4 characters.*'textCharacters'"):
        score_alone(columns=columns, **params)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory and sparse files")
def test_refusals_under_a_memory_cap(tmp_path):
    external = models.save_with_external_weights(tmp_path / "external", 2.0)
    for path, size in (
        (tmp_path / "huge.onnx", 3 << 30),
        (external.with_name("weights"), 40 << 30),
    ):
        with path.open("wb") as file:
            file.truncate(size)
    code = """if True:
        import resource, sys
        from pyspark.ml.linalg import Vectors
        from sparkml_infer import *
        from tests.support import models, tables

        def score(row):
            stage = OnnxTransformer(model=models.row_sum(shape="[N,?]"), device="cpu")
            tables.score_without_spark(stage, {"x": (tables.VECTOR, [row])})

        score(Vectors.dense(1))
        held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + (1 << 30),) * 2)
        inputs = [*sys.argv[1:], Vectors.sparse(2**31 - 1, {})]
        for call, given in zip([load_model, load_model, score], inputs):
            try:
                call(given)
            except SparkMLInferError as error:
                print(error)
    """
    command = [sys.executable, "-c", code, tmp_path / "huge.onnx", external]
    graph, weights, row = subprocess.check_output(command, text=True).splitlines()
    assert ("2 GiB" in graph, "modelBytes" in weights, "rowElements" in row) == (True, True, True)
