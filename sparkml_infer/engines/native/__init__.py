"""Running a model that was imported from its own library."""
