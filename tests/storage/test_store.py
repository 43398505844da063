"""The driver's copies of model files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")

START = """if True:
    import shutil
    from sparkml_infer import OnnxClassifier
    from tests.support import models, tables

    def score():
        stage = OnnxClassifier(model=models.zip_map_classifier(["a", "b"]), device="cpu")
        rows = {"x": (tables.array(tables.FLOAT), [[0.25, 0.75]])}
        assert tables.score_without_spark(stage, rows)["predictedLabel"] == ["b"]
        return stage.getModel().model.bundle.folder
"""


def start(code, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.Popen([sys.executable, "-c", START + code], env=environment, **pipes)


def test_cleaned_folder_and_killed_process(tmp_path):
    waiting = [start("    print(score(), flush=True); input()", tmp_path) for _ in range(2)]
    killed, alive = (process.stdout.readline().strip() for process in waiting)
    waiting[0].send_signal(signal.SIGKILL)
    waiting[0].communicate()
    assert any(Path(killed).glob("*.onnx"))

    cleaned = "    shutil.rmtree(score()); assert all(p.exists() for p in score().iterdir())"
    later = start(cleaned, tmp_path)
    later.communicate()
    assert later.returncode == 0
    assert list(map(str, tmp_path.glob("sparkml_infer-*"))) == [alive]
    waiting[1].communicate("\n")
