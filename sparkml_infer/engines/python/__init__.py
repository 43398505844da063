"""Running a model that is a Python object, with the tree engine for the trees inside it."""
