"""A module for each kind of file. Each has `compare(old, new, tolerances)`, which gives a Tally."""
