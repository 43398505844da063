"""Columns to tensors, with a folder for each kind of input."""
