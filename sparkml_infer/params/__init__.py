"""Declaring the Params of a stage, and checking their values."""
