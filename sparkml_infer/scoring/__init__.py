"""The request, the planner, the plan and the one scorer. None needs a SparkSession."""
