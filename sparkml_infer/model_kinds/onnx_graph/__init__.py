"""A model that is an ONNX graph."""
