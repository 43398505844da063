"""The kinds of model, each in a folder, and pinning a model of any kind."""
