"""Changing a workflow's text from its graph, so that all else stays as it was written."""
