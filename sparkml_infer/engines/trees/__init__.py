"""The tree engine: decision trees in compiled code."""
