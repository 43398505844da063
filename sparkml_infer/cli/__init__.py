"""The sparkml-infer command, one file to a subcommand."""
