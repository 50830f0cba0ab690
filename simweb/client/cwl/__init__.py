"""A run as a workflow in the Common Workflow Language, 1.2, which needs no simweb to run."""
