"""Measuring a scoring job: what each task tallies, and what the driver makes of the sums."""
