"""Speed against `predict_batch_udf`, and worker memory. Run with `make bench`."""

import os

import sparkml_infer  # noqa: F401  Switches the runtime's telemetry off, for the peer too.

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
