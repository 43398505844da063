"""The Parquet route: workers read the files themselves, so no input crosses the JVM."""
