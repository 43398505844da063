#!/usr/bin/env bash
# A Databricks init script. SPARKML_INFER_DIR names a volume's folder that holds it, the two
# requirements files, and this package's wheel from `pip wheel --no-deps .`.
set -euo pipefail
folder=${SPARKML_INFER_DIR:?Set SPARKML_INFER_DIR among the environment variables of the cluster}
python=${SPARKML_INFER_PYTHON:-/databricks/python/bin/python}

requirements=requirements.txt
if nvidia-smi --list-gpus >/dev/null 2>&1; then
  requirements=requirements-gpu.txt
fi

# Databricks' own libraries break if these change, and the newest onnx would upgrade protobuf.
constraints=$(mktemp)
trap 'rm -f "$constraints"' EXIT
"$python" -m pip list --format=freeze | grep -iE '^(numpy|pandas|protobuf|pyarrow)==' >"$constraints"

"$python" -m pip install --requirement "$folder/$requirements" --constraint "$constraints"
"$python" -m pip install --no-deps "$folder"/sparkml_infer-*.whl
