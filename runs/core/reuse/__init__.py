"""Which parts of a run are taken from earlier runs, left out, or computed."""
