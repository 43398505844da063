"""ONNX models: reading them, learning their shapes and running them on a device."""
