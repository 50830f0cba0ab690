"""Earlier runs' units in a new run: which can be taken, and which runs then stand on which."""
