"""Speed against `predict_batch_udf`, and worker memory. Run with `make bench`."""

import sparkml_infer  # noqa: F401  Switches the runtime's telemetry off, for the peer too.
