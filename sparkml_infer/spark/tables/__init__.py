"""Scoring a table into a table, through the connectors of their formats."""
