"""Everything that knows Spark SQL."""
