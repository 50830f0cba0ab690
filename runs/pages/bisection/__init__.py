"""The pages of a search for a cause."""
