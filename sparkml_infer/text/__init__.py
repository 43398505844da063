"""Strings as token tensors."""
