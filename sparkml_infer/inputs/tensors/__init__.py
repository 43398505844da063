"""Columns that hold an input's own values."""
