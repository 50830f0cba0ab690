"""What is the same for a unit on every kind of host."""
