"""Columns that are the features of a model from its own library."""
