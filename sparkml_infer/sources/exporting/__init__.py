"""Exporting a model of PyTorch, Keras or Hugging Face's libraries to ONNX, on the driver."""
