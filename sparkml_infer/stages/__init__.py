"""The stages, with their Params and saving."""
