"""Batch jobs: packing units into them, submitting them, and polling them."""
