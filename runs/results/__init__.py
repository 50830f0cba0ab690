"""What is drawn from units' results: later tasks' inputs, causes of failure, and the index for sorting."""
