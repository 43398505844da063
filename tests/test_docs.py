"""The examples that name real files run as written, and the manual lists every Param."""

import re
from pathlib import Path

import pytest

from sparkml_infer import OnnxClassifier, OnnxEmbedder, OnnxRegressor, OnnxTransformer

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "|digit|"),
        ("docs/models.md", "cpu ["),
        ("docs/parquet.md", "|digit|"),
        ("docs/monitoring.md", "0 null, 0 invalid"),
    ],
)
def test_example_runs(spark, page, printed, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(next(example for example in examples if "demo_files" in example), {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("stage", [OnnxTransformer, OnnxClassifier, OnnxRegressor, OnnxEmbedder])
def test_every_param_is_in_the_manual(stage):
    manual = (ROOT / "docs/stages.md").read_text()
    assert [param.name for param in stage().params if f"`{param.name}`" not in manual] == []
