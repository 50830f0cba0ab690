"""The editor: writing a workflow in the browser, and submitting it."""
