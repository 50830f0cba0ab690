"""What is drawn from units' results: later tasks' inputs, causes of failure, and the index for sorting.

The results themselves are recorded by `runs.transitions.attempts`.
"""
