"""Checking a model file's indices and counts before its library reads it.

The libraries trust them, so a wrong one makes a process loop for ever, run out of memory or crash.
Each check raises a ValueError that says what is wrong.
"""
