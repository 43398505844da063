"""Each notebook runs in a real Jupyter kernel, and shows such outputs without being run."""

import re
from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

pytestmark = [pytest.mark.spark, pytest.mark.only_on("local")]

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("tabular", r"curve: 0\.9[89].*All 143 rows agree.*benign.*143 \['label'"),
        pytest.param("text", r"Closest: I cannot sign in.*start", marks=pytest.mark.hub),
        pytest.param("images", r"china\.jpg\| *palace.*no image", marks=pytest.mark.hub),
    ],
)
def test_notebook_runs(name, shown, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.ui.enabled=false pyspark-shell")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    assert re.search(shown, printed(notebook), re.DOTALL)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert re.search(shown, printed(notebook), re.DOTALL), printed(notebook)[-3000:]


def printed(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return "".join(output.get("text", "") for output in outputs)
