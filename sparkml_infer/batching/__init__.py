"""Batches of numpy arrays, and streams of them."""
