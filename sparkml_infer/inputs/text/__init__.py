"""Strings, as token tensors."""
