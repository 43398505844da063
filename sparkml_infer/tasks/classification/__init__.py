"""Predicting classes."""
