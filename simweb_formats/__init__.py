"""Readers and comparers of the files that simulations write. The server and workers share them."""
