"""Comparing runs: reads what `runs.core.comparison` needs, and serves what it finds."""
