"""Importing models from their own libraries, and checking each import against its library."""
