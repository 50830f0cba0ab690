"""The REST API. Views parse, call a use case, and render."""
