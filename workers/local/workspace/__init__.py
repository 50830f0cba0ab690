"""A unit's private folder: its copy of the snapshot, its inputs and its scratch space."""
