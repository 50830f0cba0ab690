"""Images and Python environments for the units of a cluster."""
