"""The data sets that commands read and write: formats, checks, and losing nothing."""
