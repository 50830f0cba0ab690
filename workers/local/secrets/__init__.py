"""Keeps a unit's secrets out of all that it leaves behind. Its log is masked by its keeper."""
