"""The engine for any ONNX graph."""
