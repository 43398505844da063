"""Tensors to result columns, with a module or folder for each task."""
