"""Reading, editing and probing ONNX graphs, on the driver."""
