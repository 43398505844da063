"""Speed lines, histograms and the report of a job. It knows neither Spark nor the runtime."""
