"""Speed against `predict_batch_udf` and other peers, and worker memory. Run with `make bench`."""

import os

import sparkml_infer  # noqa: F401  Switches the runtime's telemetry off, for the peer too.

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
