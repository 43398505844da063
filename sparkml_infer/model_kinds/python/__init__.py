"""A model that is a Python object, which its own library runs."""
