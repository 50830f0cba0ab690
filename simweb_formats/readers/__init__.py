"""A module for each format that holds arrays. Each has `read(path)`, a context that gives them."""
