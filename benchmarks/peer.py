"""The runtime session of the peers, set up as ours is."""

import functools
from pathlib import Path

import onnxruntime


def peer_session(model: Path, device: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The task's CPUs.
    options.log_severity_level = 3  # LightGBM's declared shape would cost a warning for each run.
    provider = ("CPUExecutionProvider", {})
    if device == "cuda":
        onnxruntime.preload_dlls()
        provider = ("CUDAExecutionProvider", {"use_tf32": 1})
    session = onnxruntime.InferenceSession(model, options, [provider])
    assert provider[0] in session.get_providers()
    return session


@functools.cache
def kept_session(model: Path) -> onnxruntime.InferenceSession:
    return peer_session(model, "cpu")
