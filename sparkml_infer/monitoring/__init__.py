"""Speed lines, histograms and the report of a job."""
