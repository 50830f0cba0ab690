"""What a unit really ran, and whether that is still there, on any kind of host."""
