"""What runs on a host. Nothing here imports Django."""
