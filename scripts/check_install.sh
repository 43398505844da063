#!/usr/bin/env bash
# Install the committed code as a wheel and from a git URL, outside the checkout, and run the demo.
# Then embed a text with the extras alone, which bring no deep learning framework.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${1:-python3}" -m venv "$scratch/venv"
cd "$scratch"
# The jobs are too short for the optimising compiler to pay.
export SPARK_SUBMIT_OPTS=-XX:TieredStopAtLevel=1

venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
for source in dist/*.whl "git+file://$checkout"; do
  echo "Installing $source"
  venv/bin/pip install --quiet --no-compile "$source"
  venv/bin/sparkml-infer demo
  venv/bin/pip uninstall --quiet --yes sparkml_infer
done

venv/bin/pip install --quiet --no-compile "$(echo dist/*.whl)[hub,image,text]"
HF_HUB_DISABLE_TELEMETRY=1 venv/bin/python - <<'END'
from sparkml_infer import OnnxEmbedder
from sparkml_infer.cli.session import start_spark

texts = start_spark().sql("select 'Spark' as text")
for precision in ("int8", "fp16"):
    stage = OnnxEmbedder(model="hf://Xenova/all-MiniLM-L6-v2", inputCol="text", precision=precision)
    assert len(stage.transform(texts).first().embedding) == 384
END
