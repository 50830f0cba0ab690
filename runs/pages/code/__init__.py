"""A run's code: reading it, following a log to its lines, and editing it for a rerun."""
