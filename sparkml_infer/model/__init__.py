"""What a model is: its files, variables, configs, limits and behaviour."""
