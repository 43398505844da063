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
