"""The Spark ML stages."""
