"""Finding the cause of a difference between two runs. The reasoning is in `runs.core.bisection`."""
