"""A neural model in memory, which becomes a graph when a stage first uses it."""
