"""The pages that compare runs."""
